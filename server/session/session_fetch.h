#ifndef GRUVE_SESSION_SESSION_FETCH_H_
#define GRUVE_SESSION_SESSION_FETCH_H_

#include <functional>

#include "gruve/session/keeper.h"

namespace gruve {

// It is called once, at once or later, and still holds the session.
using SessionDone = std::function<void(const absl::Status&, Worker&)>;

// Whether another server may have taken a session that this one holds a copy of.
bool MayBeStale(const ServedSession& session, const SessionTable& table);

// Brings a held session up to date with the store, taking it from any other server that has it.
// After UNAVAILABLE it is as it was. After another error it is vacant, and has an epoch if it has a
// record that cannot be used. Without a store, the session must be vacant, and the error says why.
void FetchSession(ServedSession& session, Errands& errands, SessionDone done);

// It gets a session, which it must not change or keep, or the reason that there is none.
using SessionAction = std::function<void(absl::StatusOr<const ServedSession*>, Worker&)>;

// Like FetchSession, but the record stays with its owner. Unless that is this server, `action` gets
// a passing copy of the session as it was last stored.
void LookUpSession(ServedSession& session, Errands& errands, SessionAction action);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_FETCH_H_
