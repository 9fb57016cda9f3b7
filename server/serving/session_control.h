// Every operation on sessions other than a step.
//
// Each function calls back exactly once: before it returns, or later on any thread. Whatever its
// arguments point to must stay valid until then. With a store, a successful change is durable by
// then. After UNAVAILABLE the change has been undone in memory, although a write that timed out may
// still reach the store.

#ifndef GRUVE_SERVING_SESSION_CONTROL_H_
#define GRUVE_SERVING_SESSION_CONTROL_H_

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "gruve/serving/session_fetch.h"

namespace gruve {

using SummaryDone = std::function<void(absl::StatusOr<SessionSummary>)>;
using SummariesDone = std::function<void(absl::StatusOr<std::vector<SessionSummary>>)>;

struct OpenOptions {
  // State tensors that are left out get the model's initial values.
  NamedTensors state;
  // 0 means the default.
  std::chrono::nanoseconds idle_timeout{};
  uint64_t owning_stream_id = 0;
  Owner owner = 0;
};

// Opens all the sessions, or none. An empty id is replaced by a new one.
void OpenSessions(const std::shared_ptr<const ServedModel>& served,
                  std::span<const std::string_view> ids, const OpenOptions& options,
                  SessionContext& context, SummariesDone done);
// Opens one session with these contents. It keeps their generation, if they have one.
void OpenSessionWith(Owner owner, std::string_view id, SessionContents contents,
                     SessionContext& context, SummaryDone done);

// WithSession waits for the session's earlier requests, acquires it, and calls `action`. kInspect
// does not postpone the session's expiry, or take it from another server.
enum class Access : uint8_t { kInspect, kUse };
void WithSession(const SessionName& name, Access access, SessionContext& context,
                 SessionAction action);

// Works like WithSession with kInspect, after opening the session on `served` if it is not open. If
// `served` is an error, that is the result only for a session that is not open.
void AttachOrOpenSession(const SessionName& name,
                         absl::StatusOr<std::shared_ptr<const ServedModel>> served,
                         OpenOptions options, SessionContext& context, SessionAction action);

// Starts a new generation at position 0. An empty `state` resets the session.
void SetSessionState(const SessionName& name, NamedTensors state, SessionContext& context,
                     SummaryDone done);
void ForkSession(const SessionName& name, std::string_view new_id, SessionContext& context,
                 SummaryDone done);
// Writes the session to the store. Fails with FAILED_PRECONDITION if it is not a stored one.
void CheckpointSession(const SessionName& name, SessionContext& context, SummaryDone done);
// Closes a session, even if its record cannot be restored. The summary is empty.
void CloseSession(const SessionName& name, SessionContext& context, SummaryDone done);

// Closes the sessions that were opened with this `owning_stream_id`. It does not call back.
void CloseSessionsOfStream(uint64_t stream_id, SessionContext& context);

struct SessionListing {
  std::vector<SessionSummary> sessions;
  // Empty after the last page.
  std::string next_token;
};

// Lists one page of sessions, of all owners or models if that argument is empty. Those that are
// only in memory come first, and then those in the store, whichever server has them. Start with an
// empty token.
void ListSessions(std::optional<Owner> owner, const std::string& model, const std::string& token,
                  size_t page_size, SessionContext& context,
                  std::function<void(absl::StatusOr<SessionListing>)> done);

}  // namespace gruve

#endif  // GRUVE_SERVING_SESSION_CONTROL_H_
