#ifndef GRUVE_SESSION_SESSION_H_
#define GRUVE_SESSION_SESSION_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gruve/session/served_model.h"

namespace gruve {

struct ServedSession;
class Worker;

// Whose a session is: 0 without tokens, and otherwise the same on every server.
using Owner = uint64_t;

struct SessionName {
  Owner owner = 0;
  std::string_view model;
  std::string_view id;
};

// What to do with a session once its turn comes. It must release the session.
using SessionWaiter = std::function<void(ServedSession&, Worker&)>;

// What lets a session answer its last step a second time.
struct LastStep {
  uint64_t input_hash = 0;
  // The step's outputs or, where those are the larger, the state before it.
  std::unique_ptr<std::byte[]> kept;
  // 0 if there is no step to repeat.
  int32_t frames = 0;
  int32_t kept_bytes : 31 = 0;
  bool kept_outputs : 1 = false;
};

// All that a session is, apart from its name.
struct SessionContents {
  // Null only in the contents of a vacant session.
  std::shared_ptr<const StateFormat> format;
  std::shared_ptr<const ServedModel> served;
  std::chrono::nanoseconds idle_timeout{};
  // Identifies the connection that it closes with, or 0. A session with a tie is never stored.
  uint64_t tie = 0;
  uint64_t generation = 0;
  uint64_t position = 0;
  // Null while it is the format's initial state. Until it is set, the format can still change.
  std::unique_ptr<std::byte[]> state;
  LastStep last_step;

  const std::byte* current_state() const { return state ? state.get() : format->initial(); }
  SessionContents Copy() const;
};

// The state of one live stream. There can be millions, so it is small.
//
// Whoever holds it may read all of it but the last group, and changes it through the table.
struct ServedSession : SessionContents {
  std::string id;
  Owner owner = 0;
  uint64_t hash = 0;
  // Under which this server owns its record, or 0 if it has none.
  uint64_t epoch = 0;
  std::atomic<uint64_t> durable_position = 0;
  std::chrono::steady_clock::time_point last_used;
  // It is only a name, which keeps its waiters in order while they look for it in the store or
  // open it. It leaves the table with the last of them.
  bool vacant = true;

  // These belong to the table.
  bool held : 1 = false;
  // It has been used since its last snapshot.
  bool changed : 1 = false;
  // Its holder has made a change that may yet be undone.
  bool provisional : 1 = false;
  // Another server has taken its record.
  bool fenced : 1 = false;
  // Copied at each release, for listings.
  int32_t listed_state_bytes = 0;
  uint64_t listed_generation = 0;
  uint64_t listed_position = 0;
  std::unique_ptr<std::list<SessionWaiter>> waiters;

  SessionName name() const { return {owner, served->name, id}; }
};

// A session as it was at one moment.
struct SessionFacts {
  std::string model;
  std::string id;
  uint64_t generation = 0;
  uint64_t position = 0;
  int64_t state_bytes = 0;
  std::chrono::nanoseconds idle{};
  std::chrono::nanoseconds idle_timeout{};
  int64_t model_version = 0;
  // Empty unless it is stored.
  std::optional<uint64_t> durable_position;
  Owner owner = 0;

  SessionName name() const { return {owner, model, id}; }
};

// For the holder of a session that is not vacant.
SessionFacts FactsOf(const ServedSession& session, std::chrono::steady_clock::time_point now);

// A copy of `bytes` bytes, aligned as a state must be.
std::unique_ptr<std::byte[]> CopyOfBytes(const std::byte* from, int64_t bytes);

// Such as `session "mic-7" of model "vad"`.
std::string DescribeSession(const SessionName& name);

absl::Status SessionClosedError(const SessionName& name);
absl::Status SessionExpiredError(const SessionName& name);
absl::Status SessionOpenError(const SessionName& name);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_H_
