// Moves stored sessions to the replicas where they would open now, such as one that was just added.

#ifndef GRUVE_CLIENT_INTERNAL_REBALANCER_H_
#define GRUVE_CLIENT_INTERNAL_REBALANCER_H_

#include <atomic>
#include <map>
#include <string>

#include "gruve/base/mutex.h"
#include "gruve/client/internal/connection.h"

namespace gruve::internal {

// Limits the rate of moves, and allows them only to a replica that has just shown that it serves.
// No step waits for that check. Safe from any thread.
class Rebalancer {
 public:
  // How often a session looks for a better replica.
  static constexpr std::chrono::seconds kInterval{1};

  // Returns false while the moves of this moment are used up.
  bool has_room(Clock::time_point now) const { return now >= full_until_.load(); }
  // Returns whether a session may move to that replica now, and counts it if so.
  bool TryMove(const Connection& target, Clock::time_point now);
  // Stops moves to a replica for a while. It may have another store, or lack the model.
  void NoteFailedMove(const Connection& target);
  // Checks the health of a replica, if sessions want to move there. It blocks.
  void CheckIfWanted(Connection& replica);

 private:
  struct Target {
    bool is_wanted = false;
    Clock::time_point serves_until;
    Clock::time_point closed_until;
  };

  std::atomic<Clock::time_point> full_until_;
  Mutex mutex_;
  std::map<std::string, Target> targets_ ABSL_GUARDED_BY(mutex_);
  int moves_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_REBALANCER_H_
