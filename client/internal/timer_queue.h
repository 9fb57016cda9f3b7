// A queue of sessions, ordered by when each is due.

#ifndef GRUVE_CLIENT_INTERNAL_TIMER_QUEUE_H_
#define GRUVE_CLIENT_INTERNAL_TIMER_QUEUE_H_

#include <functional>
#include <map>
#include <thread>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/client/internal/client_session.h"

namespace gruve::internal {

// Passes all sessions that are due to a handler, on a thread that starts at the first Add. Safe
// from any thread.
class TimerQueue {
 public:
  using Handler = std::function<void(const std::vector<SessionPtr>&)>;

  explicit TimerQueue(Handler handler) : handler_(std::move(handler)) {}

  // Returns false, and does not add the session, once Stop has been called.
  bool Add(const SessionPtr& session, Clock::time_point due) {
    const MutexLock lock(mutex_);
    if (stopping_) return false;
    if (!thread_.joinable()) thread_ = std::thread(&TimerQueue::Run, this);
    const auto added = waiting_.emplace(due, session);
    if (added == waiting_.begin()) changed_.NotifyOne();
    return true;
  }

  // Handles all waiting sessions now, and joins the thread. Call it before destruction, and not
  // from the handler.
  void Stop() {
    MutexLock lock(mutex_);
    stopping_ = true;
    changed_.NotifyOne();
    lock.Unlock();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void Run() {
    MutexLock lock(mutex_);
    while (!stopping_ || !waiting_.empty()) {
      std::vector<SessionPtr> due;
      const Clock::time_point now = stopping_ ? Clock::time_point::max() : Clock::now();
      while (!waiting_.empty() && waiting_.begin()->first <= now) {
        due.push_back(std::move(waiting_.extract(waiting_.begin()).mapped()));
      }
      if (!due.empty()) {
        lock.Unlock();
        handler_(due);
        due.clear();
        lock.Lock();
      } else if (waiting_.empty()) {
        changed_.Wait(lock);
      } else {
        changed_.WaitUntil(lock, waiting_.begin()->first);
      }
    }
  }

  const Handler handler_;
  Mutex mutex_;
  CondVar changed_;
  std::multimap<Clock::time_point, SessionPtr> waiting_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_TIMER_QUEUE_H_
