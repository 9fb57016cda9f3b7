#ifndef GRUVE_SESSION_SESSION_H_
#define GRUVE_SESSION_SESSION_H_

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <string>

#include "gruve/graph/model.h"
#include "gruve/session/counters.h"

namespace gruve {

struct Session;
class Worker;

// One version of a model, under the name that it is served by. Immutable.
struct ServedModel {
  std::string name;
  std::shared_ptr<const Model> model;
  int64_t version = 1;
  // Identifies the weights, in hexadecimal. Stored state opens only on a model with the same.
  std::string fingerprint;
  // Versions of one name share them.
  std::shared_ptr<ModelCounters> counters = std::make_shared<ModelCounters>();
};

// Gives the model that a record names, or says why it cannot. It may be slow.
using ModelFinder = std::function<absl::StatusOr<std::shared_ptr<const ServedModel>>(
    const std::string& name, int64_t version, const std::string& fingerprint)>;

// Whose a session is: 0 without tokens, and otherwise the same on every server.
using Owner = uint64_t;

// What to do with a session once its turn comes. It must release the session.
using SessionWaiter = std::function<void(Session&, Worker&)>;

// What lets a session answer its last step a second time.
struct LastStep {
  uint64_t input_hash = 0;
  // 0 if there has been no step in this generation.
  int64_t frames = 0;
  // The step's outputs or, where those are the larger, the state before it.
  std::unique_ptr<std::byte[]> kept;
  int32_t kept_bytes = 0;
  bool kept_outputs = false;
};

// The state of one live stream. There can be millions, so it is small.
struct Session {
  // Set when it opens, and then constant.
  std::shared_ptr<const ServedModel> served;
  std::string id;
  uint64_t hash = 0;
  std::chrono::nanoseconds idle_timeout{};
  // Identifies the connection that it closes with, or 0.
  uint64_t tie = 0;

  // These belong to whoever holds the session.
  uint64_t generation = 0;
  uint64_t position = 0;
  std::shared_ptr<const StateFormat> format;
  // Null while it is the format's initial state. Until it is set, the format can still change.
  std::unique_ptr<std::byte[]> state;
  LastStep last_step;
  // It has left the table, and lives only until its waiters have heard so.
  bool closed = false;

  // These belong to the table, though the holder may read `last_used`. The table copies the
  // holder's part at each release, for listings.
  bool held = false;
  int32_t listed_state_bytes = 0;
  uint64_t listed_generation = 0;
  uint64_t listed_position = 0;
  std::chrono::steady_clock::time_point last_used;
  std::unique_ptr<std::list<SessionWaiter>> waiters;

  const std::byte* current_state() const { return state ? state.get() : format->initial(); }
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
};

// A copy of `bytes` bytes, aligned as a state must be.
std::unique_ptr<std::byte[]> CopyOfBytes(const std::byte* from, int64_t bytes);

// Such as `session "mic-7" of model "vad"`.
std::string DescribeSession(std::string_view model, std::string_view id);

absl::Status SessionClosedError(std::string_view model, std::string_view id);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_H_
