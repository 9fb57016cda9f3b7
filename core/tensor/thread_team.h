// A pool of helper threads, which lets one run of a model use several cores.
//
//   ThreadTeam team(cores - 1);  // Once, by whoever owns the threads.
//   scratch.set_team(&team);     // Lends it to the runs that use this scratch.

#ifndef GRUVE_TENSOR_THREAD_TEAM_H_
#define GRUVE_TENSOR_THREAD_TEAM_H_

#include <functional>
#include <memory>
#include <vector>

#include "gruve/tensor/scratch.h"

namespace gruve {

class TeamHelper;

// Owns the helper threads, which sleep once they have had no work for 100 µs. Any number of threads
// may borrow helpers from one team at once. The team must outlive those uses.
class ThreadTeam {
 public:
  // Each helper first calls `on_start`, which may set its priority or its name. If the system
  // refuses a thread, the team is that much smaller.
  explicit ThreadTeam(int helpers, const std::function<void()>& on_start = nullptr);
  ~ThreadTeam();

  int helpers() const { return static_cast<int>(helpers_.size()); }

 private:
  friend class BorrowedThreads;

  std::vector<std::unique_ptr<TeamHelper>> helpers_;
};

}  // namespace gruve

#endif  // GRUVE_TENSOR_THREAD_TEAM_H_
