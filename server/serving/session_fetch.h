// Brings sessions from the store into memory. The caller must hold the session, and still holds it
// when the callback runs, which is exactly once: before the call returns, or later on any thread.

#ifndef GRUVE_SERVING_SESSION_FETCH_H_
#define GRUVE_SERVING_SESSION_FETCH_H_

#include <functional>

#include "gruve/serving/session_context.h"

namespace gruve {

using SessionDone = std::function<void(const absl::Status&, SessionContext&)>;

// Returns whether another server may have taken the session since this one got its copy.
bool MayBeStale(const ServedSession& session, SessionStorage storage);

// Brings a session up to date with the store, and takes it from any other server that has it. If
// the store does not answer, the error is UNAVAILABLE and the session is unchanged. After any other
// failure the session is a placeholder, which has an epoch if its record exists but could not be
// restored. Without a store, the session must be a placeholder, and the error says why it is
// missing.
void FetchSession(ServedSession& session, SessionContext& context, SessionDone done);

// Receives a session or an error. It must not change or keep the session.
using SessionAction = std::function<void(absl::StatusOr<const ServedSession*>, SessionContext&)>;

// Works like FetchSession, but leaves the record with the server that owns it. If that is another
// server, `action` gets a temporary copy of the session as it was last stored.
void LookUpSession(ServedSession& session, SessionContext& context, SessionAction action);

}  // namespace gruve

#endif  // GRUVE_SERVING_SESSION_FETCH_H_
