#include "gruve/serving/worker_thread.h"

#include <pthread.h>

#include <algorithm>

namespace gruve {

PollDeadline::PollDeadline(std::chrono::nanoseconds last_batch, const Worker& worker, TimePoint now)
    : worker_(worker),
      interval_(std::max<std::chrono::nanoseconds>(kMinInterval, last_batch)),
      end_(now + interval_),
      requests_(worker.sole_owner_requests()),
      owners_(worker.waiting_owners()) {}

bool PollDeadline::HasPassed(TimePoint now) {
  if (worker_.sole_owner_requests() > requests_) end_ = now + interval_;
  if (worker_.waiting_owners() > owners_) end_ = std::min(end_, now + kMinInterval);
  requests_ = worker_.sole_owner_requests();
  owners_ = worker_.waiting_owners();
  return now >= end_;
}

WorkerThread::WorkerThread(EventSource& source, BulkPool& bulk) : source_(source), worker_(bulk) {
  worker_.mailbox()->Listen([&source] { source.Wake(); });
  thread_ = std::thread(&WorkerThread::Run, this);
}

void WorkerThread::Post(std::function<void(EventSource&)> task) {
  // Once the thread has stopped, its mailbox passes tasks to the bulk pool.
  worker_.mailbox()->Post(
      [own = &worker_, &source = source_, task = std::move(task)](Worker& runner) {
        if (&runner == own) task(source);
      });
}

void WorkerThread::Stop() {
  worker_.mailbox()->Post([this](Worker& /*worker*/) { stop_when_idle_ = true; });
  thread_.join();
}

// Handles the events that are ready before each batch, so that batches grow with the load.
void WorkerThread::Run() {
  pthread_setname_np(pthread_self(), "gruve-worker");
  for (BatchPollPolicy policy; AwaitEvent();) {
    if (worker_.has_work() && !policy.ShouldPoll()) worker_.RunAll();
    for (std::chrono::nanoseconds last_batch{}; worker_.has_work();) {
      const int64_t scheduled = worker_.scheduled_count();
      HandleReadyEvents(last_batch);
      if (worker_.scheduled_count() != scheduled) policy.NoteConcurrentRequest();
      const TimePoint start = std::chrono::steady_clock::now();
      worker_.RunNext();
      last_batch = std::chrono::steady_clock::now() - start;
    }
    if (stop_when_idle_ && source_.CanClose()) {
      stop_when_idle_ = false;
      worker_.mailbox()->StopListening();
      source_.Close();
    }
  }
}

// A poll serves one socket, and yields no event if that had only part of a message. Stopping at the
// first empty poll would leave a backlog in the sockets, where it can be neither measured nor
// refused. So this keeps polling, for as long as that is cheap compared with a batch, and until the
// PollDeadline.
void WorkerThread::HandleReadyEvents(std::chrono::nanoseconds last_batch) {
  // Queued work must get to run even under a flood of events.
  constexpr int kMaxPolls = 1024;
  constexpr std::chrono::microseconds kBatchTimePerPoll{50};
  const int64_t max_empty_polls =
      std::max<int64_t>(0, std::min(last_batch / kBatchTimePerPoll, 3 * source_.open_calls()));
  PollDeadline deadline(last_batch, worker_, std::chrono::steady_clock::now());
  for (int polls = 0, empty_polls = 0; polls < kMaxPolls && empty_polls <= max_empty_polls;
       ++polls) {
    empty_polls = source_.HandleEvent(/*wait=*/false, worker_) ? 0 : empty_polls + 1;
    if (deadline.HasPassed(std::chrono::steady_clock::now())) return;
  }
}

// Waking a core that has gone to sleep takes as long as a step. So while requests follow their
// answers closely, as when a file is streamed, this spins for a moment before it sleeps.
bool WorkerThread::AwaitEvent() {
  constexpr std::chrono::microseconds kSpinTime{200};
  // A single request causes up to four events in quick succession.
  constexpr int kQuickEventsToSpin = 4;
  const TimePoint start = std::chrono::steady_clock::now();
  const auto is_soon = [&] { return std::chrono::steady_clock::now() - start < kSpinTime; };
  while (quick_events_ >= kQuickEventsToSpin && is_soon()) {
    if (source_.HandleEvent(/*wait=*/false, worker_)) return true;
    std::this_thread::yield();
  }
  const bool handled = source_.HandleEvent(/*wait=*/true, worker_);
  quick_events_ = is_soon() ? std::min(quick_events_ + 1, kQuickEventsToSpin) : 0;
  return handled;
}

}  // namespace gruve
