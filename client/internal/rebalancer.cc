#include "gruve/client/internal/rebalancer.h"

#include <utility>

namespace gruve::internal {

bool Rebalancer::TryMove(const Connection& target, Clock::time_point now) {
  // The manual states this rate.
  constexpr int kMovesAtOnce = 8;
  constexpr std::chrono::milliseconds kPause(100);
  const MutexLock lock(mutex_);
  Target& known = targets_[target.address()];
  if (now < known.closed_until) return false;
  known.is_wanted = true;
  if (now >= known.serves_until) return false;
  if (++moves_ % kMovesAtOnce == 0) full_until_ = now + kPause;
  return true;
}

void Rebalancer::NoteFailedMove(const Connection& target) {
  const MutexLock lock(mutex_);
  targets_[target.address()] = {.closed_until = Clock::now() + std::chrono::seconds(10)};
}

void Rebalancer::CheckIfWanted(Connection& replica) {
  MutexLock lock(mutex_);
  const auto known = targets_.find(replica.address());
  if (known == targets_.end() || !std::exchange(known->second.is_wanted, false)) return;
  lock.Unlock();
  const bool serves = replica.CheckHealth().status.ok();
  lock.Lock();
  // It lasts until the sessions that asked look again.
  known->second.serves_until = serves ? Clock::now() + 2 * kInterval : Clock::time_point();
}

}  // namespace gruve::internal
