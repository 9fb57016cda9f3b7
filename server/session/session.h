// A session: the state of one live stream, as the server holds it in memory.

#ifndef GRUVE_SESSION_SESSION_H_
#define GRUVE_SESSION_SESSION_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "gruve/record/record.h"
#include "gruve/record/session_rules.h"
#include "gruve/scheduler/scheduler.h"
#include "gruve/session/served_model.h"

namespace gruve {

struct ServedSession;

struct SessionName {
  Owner owner = 0;
  std::string_view model;
  std::string_view id;
};

// Runs when a session that was held by another becomes free. It must release the session.
using SessionWaiter = std::function<void(ServedSession&, Worker&)>;

struct SessionContents {
  // Null only in a placeholder.
  std::shared_ptr<const StateFormat> format;
  std::shared_ptr<const ServedModel> served;
  std::chrono::nanoseconds idle_timeout{};
  // The RPC stream whose end closes this session, or 0. Such a session is never stored.
  uint64_t owning_stream_id = 0;
  uint64_t generation = 0;
  uint64_t position = 0;
  // Null while the session still has the initial state. Until this is set, `format` may change.
  std::unique_ptr<std::byte[]> state;
  LastStep last_step;

  const std::byte* current_state() const { return state ? state.get() : format->initial(); }
  SessionContents Copy() const;
};

// One entry of the SessionTable. There can be millions, so it is kept small.
//
// The request that holds the session may read all members except those that are private to the
// table. It must change them only through the table.
struct ServedSession : SessionContents {
  std::string id;
  Owner owner = 0;
  uint64_t hash = 0;
  // The epoch under which this server owns its stored record, or 0 if it has no record.
  uint64_t epoch = 0;
  std::atomic<uint64_t> durable_position = 0;
  TimePoint last_used;
  // A placeholder has a name but no contents. It keeps waiters in order while they open the session
  // or fetch it from the store, and leaves the table with the last of them.
  bool is_placeholder = true;

  // The rest is private to the table, and guarded by the mutex of the session's shard.
  bool held : 1 = false;
  // It has been used since a checkpoint last copied it.
  bool changed : 1 = false;
  // Its holder has made a change that may yet be undone.
  bool provisional : 1 = false;
  // Another server has taken its record.
  bool fenced : 1 = false;
  // These copies are made at each release, so that a listing need not hold the session.
  int32_t listed_state_bytes = 0;
  uint64_t listed_generation = 0;
  uint64_t listed_position = 0;
  std::unique_ptr<std::list<SessionWaiter>> waiters;
  // When its current run of steps began. Only its holder uses this, so it needs no lock.
  TimePoint live_since = TimePoint::max();

  SessionName name() const { return {owner, served->name, id}; }
};

struct SessionSummary {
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
  // Null in a listing.
  std::shared_ptr<const ServedModel> served;

  SessionName name() const { return {owner, model, id}; }
};

// The caller must hold the session, which must not be a placeholder.
SessionSummary SummaryOf(const ServedSession& session, TimePoint now);

// Returns the contents of a new session on `served`, without a generation. State tensors that are
// not in `pieces` get the model's initial values. With no pieces, the first step fixes the format.
// A session that starts again from `old_state` keeps its sample rate.
absl::StatusOr<SessionContents> StartingContents(const std::shared_ptr<const ServedModel>& served,
                                                 std::span<const NamedTensor> pieces,
                                                 bool allows_non_finite = false,
                                                 const std::byte* old_state = nullptr);

// Returns text such as `session "mic-7" of model "vad"`.
std::string DescribeSession(const SessionName& name);

absl::Status SessionClosedError(const SessionName& name);
absl::Status SessionExpiredError(const SessionName& name);
absl::Status SessionAlreadyOpenError(const SessionName& name);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_H_
