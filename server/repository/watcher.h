#ifndef GRUVE_REPOSITORY_WATCHER_H_
#define GRUVE_REPOSITORY_WATCHER_H_

#include <chrono>
#include <thread>

namespace gruve {

class Repository;

// A thread that has a repository look for changed files, and so does all the reloading. Its
// priority is below the workers'. Destroying it waits for a look that is under way.
class Watcher {
 public:
  // `models` must outlive it. With an interval of 0 it does nothing.
  Watcher(Repository& models, std::chrono::nanoseconds interval);

 private:
  std::jthread thread_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_WATCHER_H_
