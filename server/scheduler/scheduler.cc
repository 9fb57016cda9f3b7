#include "gruve/scheduler/scheduler.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"
#include "gruve/tensor/thread_team.h"

namespace gruve {
namespace {

class Task final : public Work {
 public:
  explicit Task(std::function<void(Worker&)> run, const void* key = nullptr)
      : Work(key, 1), run_(std::move(run)) {}
  void RunBatch(const Batch& batch, Worker& worker) override {
    for (const auto& each : batch) static_cast<Task&>(*each).run_(worker);
  }

 private:
  const std::function<void(Worker&)> run_;
};

// Lets a worker that wakes pre-empt this thread, without ever starving it. This is only a
// preference, so errors are ignored.
void LowerThreadPriority() {
  constexpr int kNiceness = 10;
  const sched_param none = {};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kNiceness);
}

absl::Status CheckWorkSize(const WorkInfo& info, const WorkLimits& limits) {
  if (info.frames_per_row > limits.max_frames) {
    return TooLarge("the request has ", info.frames_per_row, " frames, above the limit of ",
                    limits.max_frames);
  }
  if (info.multiply_adds > limits.max_multiply_adds) {
    return TooLarge("the request takes ", info.multiply_adds, " multiply-adds, above the limit of ",
                    limits.max_multiply_adds);
  }
  return absl::OkStatus();
}

absl::Status OverloadedError(const WorkLimits& limits) {
  return WithReason(kReasonOverloaded,
                    TooLarge("the server is at its limit of ", limits.max_queue_time.count(),
                             " seconds of queued work; try again"));
}

}  // namespace

void Mailbox::Post(std::function<void(Worker&)> task) {
  const MutexLock lock(mutex_);
  if (!wake_) return bulk_.Add(std::move(task));
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) wake_();
}

void Mailbox::Listen(std::function<void()> wake) {
  const MutexLock lock(mutex_);
  wake_ = std::move(wake);
}

void Mailbox::Deliver(Worker& worker) {
  MutexLock lock(mutex_);
  const auto tasks = std::exchange(tasks_, {});
  lock.Unlock();
  for (const auto& task : tasks) task(worker);
}

TimePoint Worker::Now() const { return bulk_.Now(); }

void Worker::Schedule(std::unique_ptr<Work> work, bool is_long) {
  const TimePoint now = work->queued_at_ = Now();
  if (work->info_.requester != nullptr) {
    const WorkLimits& limits = bulk_.limits();
    absl::Status status = CheckWorkSize(work->info_, limits);
    if (status.ok() &&
        (is_long ? bulk_.IsOverloaded(now) : queue_.IsOverloaded(limits.max_queue_time, now))) {
      status = OverloadedError(limits);
    }
    if (!status.ok()) return work->Refuse(status, *this);
  }
  if (is_long) {
    bulk_.Add(std::move(work));
  } else {
    queue_.Add(std::move(work));
    ++scheduled_count_;
  }
}

void Worker::Schedule(std::function<void(Worker&)> task, bool is_long) {
  Schedule(std::make_unique<Task>(std::move(task)), is_long);
}

void Worker::ScheduleGrouped(std::function<void(Worker&)> task) {
  Schedule(std::make_unique<Task>(std::move(task), /*key=*/this), /*is_long=*/false);
}

absl::Status Worker::CheckNotOverloaded() const {
  const WorkLimits& limits = bulk_.limits();
  if (!has_work() || !queue_.IsOverloaded(limits.max_queue_time, Now())) return absl::OkStatus();
  return OverloadedError(limits);
}

void Worker::RunNext() {
  const Throughput throughput = Run(queue_.Take());
  queue_.RecordThroughput(throughput.cost, throughput.taken);
}

void Worker::CountBatch(const Batch& batch, TimePoint now) {
  batch_was_abandoned_ = std::ranges::any_of(batch, [](const auto& work) {
    const Requester* requester = work->info_.requester;
    return requester != nullptr && !requester->CheckWanted().ok();
  });
  ModelCounters* counters = batch[0]->info_.counters;
  if (counters == nullptr) return;
  const auto nanoseconds = [](std::chrono::nanoseconds time) { return time.count(); };
  int64_t rows = 0;
  for (const auto& work : batch) {
    rows += work->info_.rows;
    counters->queue.Add(nanoseconds(batch_started_ - work->queued_at_));
  }
  counters->compute.Add(nanoseconds(now - batch_started_), std::ssize(batch));
  counters->batch_rows.Add(rows);
}

Worker::Throughput Worker::Run(Batch batch) {
  // Scratch memory beyond this is freed, so that one huge request does not pin it for ever.
  Throughput throughput;
  for (std::unique_ptr<Work>& work : batch) {
    const Requester* requester = work->info_.requester;
    if (requester == nullptr) continue;
    if (const absl::Status wanted = requester->CheckWanted(); wanted.ok()) {
      throughput.cost += WorkQueue::CostOf(*work);
    } else {
      std::exchange(work, nullptr)->Refuse(wanted, *this);
    }
  }
  std::erase(batch, nullptr);
  if (batch.empty()) return throughput;
  batch_started_ = Now();
  batch[0]->RunBatch(batch, *this);
  throughput.taken = Now() - batch_started_;
  workspace_.Trim(Workspace::kMaxKeptBytes);
  next_states_.Trim(Workspace::kMaxKeptBytes);
  return std::exchange(batch_was_abandoned_, false) ? Throughput() : throughput;
}

BulkPool::BulkPool(int thread_count, const WorkLimits& limits, ClockFunction clock)
    : limits_(limits),
      clock_(std::move(clock)),
      thread_count_(thread_count),
      team_(std::make_unique<ThreadTeam>(thread_count - 1, [] {
        pthread_setname_np(pthread_self(), "gruve-helper");
        LowerThreadPriority();
      })) {
  for (int index = 0; index < thread_count; ++index)
    threads_.emplace_back(&BulkPool::RunThread, this);
}

BulkPool::~BulkPool() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  changed_.NotifyAll();
  for (std::thread& thread : threads_) thread.join();
}

void BulkPool::Add(std::unique_ptr<Work> work) {
  const MutexLock lock(mutex_);
  queue_.Add(std::move(work));
  changed_.NotifyOne();
}

void BulkPool::Add(std::function<void(Worker&)> task) {
  std::unique_ptr<Work> work = std::make_unique<Task>(std::move(task));
  work->queued_at_ = Now();
  Add(std::move(work));
}

bool BulkPool::IsOverloaded(TimePoint now) {
  const MutexLock lock(mutex_);
  return queue_.IsOverloaded(limits_.max_queue_time, now);
}

void BulkPool::RunThread() {
  pthread_setname_np(pthread_self(), "gruve-bulk");
  LowerThreadPriority();
  Worker worker(*this);
  MutexLock lock(mutex_);
  while (true) {
    while (!stopping_ && queue_.empty()) changed_.Wait(lock);
    Batch batch = queue_.Take();
    if (batch.empty()) return;
    // The batch gets the whole team of helper threads if other cores are idle, and otherwise none.
    // Plain tasks are not counted as running, because the task that parsed this request may not
    // have returned yet.
    const int runs = batch[0]->info_.multiply_adds > 0 ? 1 : 0;
    running_ += runs;
    const bool has_idle_cores = running_ < thread_count_ && queue_.empty();
    lock.Unlock();
    worker.workspace().kernel.set_team(has_idle_cores ? team_.get() : nullptr);
    const Worker::Throughput throughput = worker.Run(std::move(batch));
    worker.RunAll();
    lock.Lock();
    running_ -= runs;
    // The threads share the queue, so it empties that many times as fast.
    queue_.RecordThroughput(throughput.cost, throughput.taken / thread_count_);
  }
}

}  // namespace gruve
