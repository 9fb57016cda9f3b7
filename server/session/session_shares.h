// Each owner's share of the sessions that cannot be parked, and of their state. The others leave
// memory when it is needed, so they count only towards a share of the store.

#ifndef GRUVE_SESSION_SESSION_SHARES_H_
#define GRUVE_SESSION_SESSION_SHARES_H_

#include "gruve/access/shared_limit.h"

namespace gruve {

// Thread-safe.
class SessionShares {
 public:
  SessionShares(int64_t max_sessions, int64_t max_state_bytes)
      : sessions_(max_sessions), state_bytes_(max_state_bytes) {}

  void set_has_several_owners(bool has_several);
  bool has_several_owners() const { return sessions_.has_several_owners(); }
  // Fails if that many more would exceed the owner's share.
  absl::Status Check(Owner owner, int64_t sessions, int64_t bytes);
  void Add(Owner owner, int64_t sessions, int64_t bytes);

 private:
  SharedLimit sessions_;
  SharedLimit state_bytes_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_SHARES_H_
