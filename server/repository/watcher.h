// The thread that reloads models.

#ifndef GRUVE_REPOSITORY_WATCHER_H_
#define GRUVE_REPOSITORY_WATCHER_H_

#include <chrono>
#include <thread>

namespace gruve {

class Repository;

// Polls a repository for changed files, at a lower priority than the workers'. The destructor waits
// for a poll that is under way.
class Watcher {
 public:
  // `models` must outlive the watcher. An interval of 0 turns polling off.
  Watcher(Repository& models, std::chrono::nanoseconds interval);

 private:
  std::jthread thread_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_WATCHER_H_
