#include "gruve/session/scheduler.h"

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

// A worker that wakes takes the core at once, yet this thread is never starved. It is only a
// preference, so a refusal is ignored.
void LowerThreadPriority() {
  constexpr int kNiceness = 10;
  const sched_param none = {};
  pthread_setschedparam(pthread_self(), SCHED_BATCH, &none);
  setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kNiceness);
}

absl::Status CheckDemand(const Demand& demand, const WorkLimits& limits) {
  if (demand.frames > limits.max_frames) {
    return TooLarge("the request has ", demand.frames, " frames, above the limit of ",
                    limits.max_frames);
  }
  if (demand.multiply_adds > limits.max_multiply_adds) {
    return TooLarge("the request takes ", demand.multiply_adds,
                    " multiply-adds, above the limit of ", limits.max_multiply_adds);
  }
  return absl::OkStatus();
}

absl::Status BehindError(const WorkLimits& limits) {
  return WithReason(kReasonOverloaded,
                    TooLarge("the server is at its limit of ", limits.max_queue_seconds,
                             " seconds of queued work; try again"));
}

}  // namespace

void Mailbox::Post(std::function<void(Worker&)> task) {
  const std::lock_guard lock(mutex_);
  if (!wake_) return bulk_.Add(std::move(task));
  tasks_.push_back(std::move(task));
  if (tasks_.size() == 1) wake_();
}

void Mailbox::Listen(std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  wake_ = std::move(wake);
}

void Mailbox::Deliver(Worker& worker) {
  std::unique_lock lock(mutex_);
  const auto tasks = std::exchange(tasks_, {});
  lock.unlock();
  for (const auto& task : tasks) task(worker);
}

Worker::Worker(SessionTable& sessions, BulkPool& bulk)
    : sessions_(sessions), bulk_(bulk), mailbox_(std::make_shared<Mailbox>(bulk)) {}

void Worker::Schedule(std::unique_ptr<Work> work, bool is_long) {
  const SessionTable::TimePoint now = work->queued_at_ = sessions_.Now();
  if (work->demand_.requester != nullptr) {
    const WorkLimits& limits = bulk_.limits();
    absl::Status status = CheckDemand(work->demand_, limits);
    if (status.ok() &&
        (is_long ? bulk_.IsBehind(now)
                 : queue_.IsBehind(WorkQueue::Seconds(limits.max_queue_seconds), now))) {
      status = BehindError(limits);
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

void Worker::Release(ServedSession& session, SessionTable::TimePoint now, bool used) {
  if (SessionWaiter next = sessions_.Release(session, now, used)) {
    auto wake = [next = std::move(next), &session](Worker& worker) { next(session, worker); };
    // With a key they share one turn, so the steps that waited for one batch make up the next.
    Schedule(std::make_unique<Task>(std::move(wake), /*key=*/this), false);
  }
}

absl::Status Worker::CheckRoom() const {
  const WorkQueue::Seconds limit(bulk_.limits().max_queue_seconds);
  if (!has_work() || !queue_.IsBehind(limit, sessions_.Now())) return absl::OkStatus();
  return BehindError(bulk_.limits());
}

void Worker::RunNext() {
  const Pace pace = Run(queue_.Take());
  queue_.NotePace(pace.cost, pace.taken);
}

void Worker::CountBatch(const Batch& batch, SessionTable::TimePoint now) {
  batch_was_abandoned_ = std::ranges::any_of(batch, [](const auto& work) {
    const Requester* requester = work->demand_.requester;
    return requester != nullptr && !requester->CheckWanted().ok();
  });
  ModelCounters* counters = batch[0]->demand_.counters;
  if (counters == nullptr) return;
  const auto nanoseconds = [](std::chrono::nanoseconds time) { return time.count(); };
  int64_t rows = 0;
  for (const auto& work : batch) {
    rows += work->demand_.rows;
    counters->queue.Add(nanoseconds(batch_started_ - work->queued_at_));
  }
  counters->compute.Add(nanoseconds(now - batch_started_), std::ssize(batch));
  counters->batch_rows.Add(rows);
}

Worker::Pace Worker::Run(Batch batch) {
  // One huge request must not keep its memory for good.
  constexpr int64_t kBytesKept = 64 << 20;
  Pace pace;
  for (std::unique_ptr<Work>& work : batch) {
    const Requester* requester = work->demand_.requester;
    if (requester == nullptr) continue;
    if (const absl::Status wanted = requester->CheckWanted(); wanted.ok()) {
      pace.cost += WorkQueue::CostOf(*work);
    } else {
      std::exchange(work, nullptr)->Refuse(wanted, *this);
    }
  }
  std::erase(batch, nullptr);
  if (batch.empty()) return pace;
  batch_started_ = sessions_.Now();
  batch[0]->RunBatch(batch, *this);
  pace.taken = sessions_.Now() - batch_started_;
  workspace_.Trim(kBytesKept);
  next_states_.Trim(kBytesKept);
  return std::exchange(batch_was_abandoned_, false) ? Pace() : pace;
}

BulkPool::BulkPool(SessionTable& sessions, int thread_count, const WorkLimits& limits)
    : sessions_(sessions),
      limits_(limits),
      thread_count_(thread_count),
      team_(std::make_unique<ThreadTeam>(thread_count - 1, [] {
        pthread_setname_np(pthread_self(), "gruve-helper");
        LowerThreadPriority();
      })) {
  for (int index = 0; index < thread_count; ++index) threads_.emplace_back([this] { Serve(); });
}

BulkPool::~BulkPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void BulkPool::Add(std::unique_ptr<Work> work) {
  const std::lock_guard lock(mutex_);
  queue_.Add(std::move(work));
  changed_.notify_one();
}

void BulkPool::Add(std::function<void(Worker&)> task) {
  std::unique_ptr<Work> work = std::make_unique<Task>(std::move(task));
  work->queued_at_ = sessions_.Now();
  Add(std::move(work));
}

bool BulkPool::IsBehind(SessionTable::TimePoint now) {
  const std::lock_guard lock(mutex_);
  return queue_.IsBehind(WorkQueue::Seconds(limits_.max_queue_seconds), now);
}

void BulkPool::Serve() {
  pthread_setname_np(pthread_self(), "gruve-bulk");
  LowerThreadPriority();
  Worker worker(sessions_, *this);
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    Batch batch = queue_.Take();
    if (batch.empty()) return;
    // Splitting a run pays only while other cores have nothing to do. A task does not count, since
    // the one that parsed this request may not have returned yet.
    const int runs = batch[0]->demand_.multiply_adds > 0 ? 1 : 0;
    running_ += runs;
    const bool has_idle_cores = running_ < thread_count_ && queue_.empty();
    lock.unlock();
    worker.workspace().kernel.set_team(has_idle_cores ? team_.get() : nullptr);
    const Worker::Pace pace = worker.Run(std::move(batch));
    worker.RunAll();
    lock.lock();
    running_ -= runs;
    // The threads share the queue, so it empties that many times as fast.
    queue_.NotePace(pace.cost, pace.taken / thread_count_);
  }
}

}  // namespace gruve
