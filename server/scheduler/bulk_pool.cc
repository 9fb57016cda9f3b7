// The BulkPool, which scheduler.h declares.

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "gruve/scheduler/scheduler.h"
#include "gruve/tensor/thread_team.h"

namespace gruve {
namespace {

// How often a waiting thread looks at the pool's clock, which tests replace.
constexpr std::chrono::milliseconds kClockInterval(50);

// Lets a worker that wakes pre-empt this thread, without ever starving it. This is only a
// preference, so errors are ignored.
void LowerThreadPriority() {
  constexpr int kNiceness = 10;
  const sched_param none = {};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kNiceness);
}

}  // namespace

BulkPool::BulkPool(int thread_count, const WorkLimits& limits, ClockFunction clock)
    : limits_(limits),
      clock_(std::move(clock)),
      thread_count_(thread_count),
      team_(std::make_unique<ThreadTeam>(thread_count - 1, [] {
        pthread_setname_np(pthread_self(), "gruve-helper");
        LowerThreadPriority();
      })) {
  // The first two bounds take a core about 30 milliseconds and a second.
  for (const double most : {1e9, 3e10, HUGE_VAL}) {
    size_classes_.emplace_back(most, limits.max_queue_time);
  }
  for (SizeClass& size_class : size_classes_) {
    for (int index = 0; index < thread_count; ++index) {
      threads_.emplace_back([this, &size_class] { RunThread(size_class); });
    }
  }
  threads_.emplace_back(&BulkPool::RunOverdueThread, this);
}

BulkPool::~BulkPool() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
    NotifyIfCanEnd();
  }
  for (std::thread& thread : threads_) thread.join();
}

Batch BulkPool::Add(std::unique_ptr<Work> work) {
  const bool can_be_refused = work->info_.requester != nullptr;
  const TimePoint now = work->queued_at_;
  SizeClass& size_class = *std::ranges::find_if(size_classes_, [&work](const SizeClass& each) {
    return work->info_.multiply_adds <= each.max_multiply_adds;
  });
  const MutexLock lock(mutex_);
  size_class.queue.Add(std::move(work));
  size_class.changed.NotifyOne();
  if (!can_be_refused) return {};
  work_added_.NotifyOne();
  return size_class.queue.Shed(now);
}

void BulkPool::Add(std::function<void(Worker&)> task) {
  std::unique_ptr<Work> work = MakeTask(std::move(task));
  work->queued_at_ = Now();
  // A task causes no refusal.
  std::ignore = Add(std::move(work));
}

bool BulkPool::AreQueuesEmpty() const {
  return std::ranges::all_of(size_classes_,
                             [](const SizeClass& each) { return each.queue.empty(); });
}

bool BulkPool::CanEnd() const { return stopping_ && busy_ == 0 && AreQueuesEmpty(); }

void BulkPool::NotifyIfCanEnd() {
  if (!CanEnd()) return;
  for (SizeClass& size_class : size_classes_) size_class.changed.NotifyAll();
  work_added_.NotifyAll();
}

bool BulkPool::AwaitWorkingMemory(const Batch& batch, int64_t bytes, MutexLock& lock) {
  while (working_bytes_ > 0 && bytes > 0 && working_bytes_ + bytes > limits_.max_working_bytes) {
    if (batch[0]->info_.requester != nullptr &&
        Now() - batch[0]->queued_at_ > limits_.max_queue_time) {
      return false;
    }
    memory_freed_.WaitUntil(lock, std::chrono::steady_clock::now() + kClockInterval);
  }
  return true;
}

void BulkPool::RunThread(SizeClass& size_class) {
  pthread_setname_np(pthread_self(), "gruve-bulk");
  LowerThreadPriority();
  Worker worker(*this);
  MutexLock lock(mutex_);
  while (true) {
    while (!CanEnd() && size_class.queue.empty()) size_class.changed.Wait(lock);
    Batch batch = size_class.queue.Take(Now());
    if (batch.empty()) return;
    ++busy_;
    // A batch has one plan, so all its work needs the same memory.
    int64_t bytes = batch[0]->info_.working_bytes;
    // Plain tasks are not counted as running, because the task that parsed this request may not
    // have returned yet.
    const int runs = batch[0]->info_.multiply_adds > 0 ? 1 : 0;
    running_ += runs;
    Batch refused;
    if (!AwaitWorkingMemory(batch, bytes, lock)) {
      refused.swap(batch);
      bytes = 0;
    }
    // The batch gets the whole team of helper threads if other cores are idle, and otherwise none.
    // Each helper may need as much memory again.
    const bool gets_team = running_ < thread_count_ && AreQueuesEmpty() &&
                           working_bytes_ + bytes * thread_count_ <= limits_.max_working_bytes;
    if (gets_team) bytes *= thread_count_;
    working_bytes_ += bytes;
    lock.Unlock();

    worker.RefuseAsOverloaded(std::exchange(refused, {}));
    worker.workspace().kernel.set_team(gets_team ? team_.get() : nullptr);
    const Worker::Throughput throughput = worker.Run(std::move(batch));
    worker.RunAll();

    lock.Lock();
    --busy_;
    running_ -= runs;
    working_bytes_ -= bytes;
    if (bytes > 0) memory_freed_.NotifyAll();
    // The threads share the queue, so it empties that many times as fast.
    size_class.queue.RecordThroughput(throughput.cost, throughput.taken / thread_count_);
    NotifyIfCanEnd();
  }
}

void BulkPool::RunOverdueThread() {
  pthread_setname_np(pthread_self(), "gruve-overdue");
  Worker worker(*this);
  MutexLock lock(mutex_);
  while (!CanEnd()) {
    if (AreQueuesEmpty()) {
      work_added_.Wait(lock);
      continue;
    }
    const TimePoint now = Now();
    Batch refused;
    for (SizeClass& size_class : size_classes_) {
      std::ranges::move(size_class.queue.TakeOverdue(now), std::back_inserter(refused));
      std::ranges::move(size_class.queue.Shed(now), std::back_inserter(refused));
    }
    ++busy_;
    lock.Unlock();
    worker.RefuseAsOverloaded(std::exchange(refused, {}));
    worker.RunAll();
    std::this_thread::sleep_for(kClockInterval);
    lock.Lock();
    --busy_;
    NotifyIfCanEnd();
  }
}

}  // namespace gruve
