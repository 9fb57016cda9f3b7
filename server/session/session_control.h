// All that can be done to a session, other than a step.
//
// Each function calls back once: at once, or later on any thread. With a store, a change is durable
// by then, and UNAVAILABLE means that it was not made. What the arguments borrow must last until
// then.

#ifndef GRUVE_SESSION_SESSION_CONTROL_H_
#define GRUVE_SESSION_SESSION_CONTROL_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gruve/session/session_fetch.h"

namespace gruve {

using FactsDone = std::function<void(absl::StatusOr<SessionFacts>)>;

struct OpenOptions {
  // Pieces that are left out start as the model starts them.
  NamedTensors state;
  // 0 for the table's default.
  std::chrono::nanoseconds idle_timeout{};
  uint64_t tie = 0;
  Owner owner = 0;
};

// Opens all or none. An empty id is replaced by a new one.
void OpenSessions(const std::shared_ptr<const ServedModel>& served,
                  std::span<const std::string_view> ids, const OpenOptions& options,
                  Errands& errands,
                  std::function<void(absl::StatusOr<std::vector<SessionFacts>>)> done);
// Opens one session with these contents, in their generation if they have one.
void OpenSessionWith(Owner owner, std::string_view id, SessionContents contents, Errands& errands,
                     FactsDone done);

// Calls `action` once the steps before it are done, and holds the session while that runs. A look
// does not put off the session's expiry, or take it from another server.
enum class Access : uint8_t { kLook, kUse };
void WithSession(const SessionName& name, Access access, Errands& errands, SessionAction action);

// Starts a new generation at position 0. With no pieces, it is a reset.
void SetSessionState(const SessionName& name, NamedTensors state, Errands& errands, FactsDone done);
void ForkSession(const SessionName& name, std::string_view new_id, Errands& errands,
                 FactsDone done);
// FAILED_PRECONDITION for a session that is not stored.
void CheckpointSession(const SessionName& name, Errands& errands, FactsDone done);
// It also removes a record that cannot be used. The facts are empty.
void CloseSession(const SessionName& name, Errands& errands, FactsDone done);

void CloseTiedSessions(uint64_t tie, Worker& worker);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_CONTROL_H_
