#include "gruve/client/internal/agenda.h"

namespace gruve::internal {

bool Agenda::Add(const std::shared_ptr<Cursor>& cursor, Clock::time_point due) {
  const std::lock_guard lock(mutex_);
  if (stopping_) return false;
  if (!thread_.joinable()) thread_ = std::thread([self = shared_from_this()] { self->Run(); });
  const auto added = waiting_.emplace(due, cursor);
  if (added == waiting_.begin()) changed_.notify_one();
  return true;
}

void Agenda::Stop(bool wait) {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
    changed_.notify_one();
  }
  if (!thread_.joinable()) return;
  if (wait && thread_.get_id() != std::this_thread::get_id()) return thread_.join();
  thread_.detach();
}

void Agenda::Run() {
  std::unique_lock lock(mutex_);
  while (!stopping_ || !waiting_.empty()) {
    std::vector<std::shared_ptr<Cursor>> due;
    const Clock::time_point now = stopping_ ? Clock::time_point::max() : Clock::now();
    while (!waiting_.empty() && waiting_.begin()->first <= now) {
      due.push_back(std::move(waiting_.extract(waiting_.begin()).mapped()));
    }
    if (!due.empty()) {
      lock.unlock();
      handler_(due);
      due.clear();
      lock.lock();
    } else if (waiting_.empty()) {
      changed_.wait(lock);
    } else {
      changed_.wait_until(lock, waiting_.begin()->first);
    }
  }
}

}  // namespace gruve::internal
