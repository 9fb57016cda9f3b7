#include "gruve/repository/watcher.h"

#include <pthread.h>
#include <sys/resource.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>

#include "gruve/repository/repository.h"

namespace gruve {

// Polling works where inotify does not: on network file systems, and when a symlink is repointed.
Watcher::Watcher(Repository& models, std::chrono::nanoseconds interval) {
  if (interval.count() == 0) return;
  thread_ = std::jthread([&models, interval](const std::stop_token& stop) {
    // At the lowest priority, a busy server would never finish a load.
    constexpr int kNicerBy = 5;
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kNicerBy);
    pthread_setname_np(pthread_self(), "gruve-reload");
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any stopped;
    while (!stopped.wait_for(lock, stop, interval, [&] { return stop.stop_requested(); })) {
      models.PollForChanges();
    }
  });
}

}  // namespace gruve
