// Runs work in batches, and refuses it under overload. Short work runs on the thread that received
// it, through that thread's Worker. Long work goes to the BulkPool.

#ifndef GRUVE_SCHEDULER_SCHEDULER_H_
#define GRUVE_SCHEDULER_SCHEDULER_H_

#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/graph/value.h"
#include "gruve/scheduler/work_queue.h"

namespace gruve {

class BulkPool;
class ThreadTeam;

// Tests replace the clock.
using ClockFunction = std::function<TimePoint()>;

// Work of more multiply-adds than this, about half a millisecond, counts as long.
inline constexpr double kMaxShortWork = 2e7;

struct WorkLimits {
  // A queue refuses work that would wait for longer than this.
  Seconds max_queue_time{5};
  // The limits on one request. 1e13 multiply-adds take one core a few minutes.
  int64_t max_frames = 1 << 24;
  double max_multiply_adds = 1e13;
  // The working memory of all long work that runs at once.
  int64_t max_working_bytes = int64_t{1} << 40;
};

// Lets other threads send tasks to a Worker. Thread-safe. It may outlive the worker, but Post must
// not be called after the pool is destroyed.
class Mailbox {
 public:
  explicit Mailbox(BulkPool& bulk) : bulk_(bulk) {}

  // Runs `task` on the worker if that is listening, and otherwise in the pool.
  void Post(std::function<void(Worker&)> task);

  // Starts listening. `wake` must cause the worker's thread to call Deliver. It is called with the
  // mailbox locked, and only once before each Deliver.
  void Listen(std::function<void()> wake);
  // Runs the posted tasks. Only the worker's thread may call it.
  void Deliver(Worker& worker);
  // Tasks that were posted earlier must still be delivered.
  void StopListening() { Listen(nullptr); }

 private:
  BulkPool& bulk_;
  Mutex mutex_;
  std::function<void()> wake_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::function<void(Worker&)>> tasks_ ABSL_GUARDED_BY(mutex_);
};

// One thread's queue of work and its scratch memory. Only that thread may use it.
class Worker {
 public:
  explicit Worker(BulkPool& bulk);

  TimePoint Now() const;
  Workspace& workspace() { return workspace_; }
  // Holds the states that steps have computed, until they are committed.
  Scratch& next_states() { return next_states_; }
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

  // Long work goes to the pool, where it delays no stream. The rest stays on this thread.
  void Schedule(std::unique_ptr<Work> work, bool is_long);
  void Schedule(std::function<void(Worker&)> task, bool is_long, Owner owner);
  // Schedules a short task. All such tasks that are waiting run together, so the work that they
  // schedule can share a batch.
  void ScheduleGrouped(std::function<void(Worker&)> task, Owner owner);
  // Schedules a short task that takes in more requests. Such tasks run one at a time, and no other
  // task waits behind them.
  void ScheduleIntake(std::function<void(Worker&)> task, Owner owner);
  // Returns RESOURCE_EXHAUSTED while this worker's queue is too long for a request of `owner`.
  absl::Status CheckNotOverloaded(Owner owner) const;

  bool has_work() const { return !queue_.empty(); }
  int64_t waiting_owners() const { return queue_.owner_count(); }
  // Runs one batch from this worker's queue.
  void RunNext();
  void RunAll() {
    while (has_work()) RunNext();
  }
  // Updates the model's metrics. Work::RunBatch calls it after computing and before answering.
  void CountBatch(const Batch& batch, TimePoint now);
  // Returns the total number of Work items that have been added to this worker's queue.
  int64_t scheduled_count() const { return scheduled_count_; }
  // Schedule calls this. Call it too for a request that may be refused before that.
  void NoteRequestOf(Owner owner) { sole_owner_requests_ += queue_.HasOnlyWorkOf(owner) ? 1 : 0; }
  // Returns a count that grows with each request of the only owner whose work is waiting.
  int64_t sole_owner_requests() const { return sole_owner_requests_; }

 private:
  friend class BulkPool;
  struct Throughput {
    double cost = 0;
    Seconds taken{};
  };

  Throughput Run(Batch batch);
  void RefuseAsOverloaded(const Batch& batch);

  BulkPool& bulk_;
  const std::shared_ptr<Mailbox> mailbox_;
  WorkQueue queue_;
  Workspace workspace_;
  Scratch next_states_;
  TimePoint batch_started_;
  // A cancelled batch may have stopped early, so it is left out of the throughput.
  bool batch_was_abandoned_ = false;
  int64_t scheduled_count_ = 0;
  int64_t sole_owner_requests_ = 0;
};

// Low-priority threads that run long work. Thread-safe.
//
// Running work cannot be paused. So work is classed by its size, and each class has a queue and
// threads of its own, among which the kernel shares the cores. A request then never waits for a far
// larger one to end.
class BulkPool {
 public:
  // Every Worker of this pool has the same limits and clock.
  explicit BulkPool(int thread_count, const WorkLimits& limits = {},
                    ClockFunction clock = std::chrono::steady_clock::now);
  // Finishes the work that is queued.
  ~BulkPool();

  TimePoint Now() const { return clock_(); }
  const WorkLimits& limits() const { return limits_; }
  // Returns the work that must be refused as a result, which may be `work` itself.
  [[nodiscard]] Batch Add(std::unique_ptr<Work> work);
  void Add(std::function<void(Worker&)> task);

 private:
  struct SizeClass {
    SizeClass(double most, Seconds max_wait) : max_multiply_adds(most), queue(max_wait) {}

    const double max_multiply_adds;
    WorkQueue queue;
    CondVar changed;
  };

  void RunThread(SizeClass& size_class);
  // Refuses the work that has waited too long, since the other threads may be busy for minutes.
  void RunOverdueThread();
  // Returns false if the batch has waited too long before there is room for `bytes`.
  bool AwaitWorkingMemory(const Batch& batch, int64_t bytes, MutexLock& lock)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AreQueuesEmpty() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // A thread that is busy may still add work, so none ends before all are idle.
  bool CanEnd() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NotifyIfCanEnd() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const WorkLimits limits_;
  const ClockFunction clock_;
  const int thread_count_;
  // Helper threads, for a batch that would otherwise leave cores idle.
  const std::unique_ptr<ThreadTeam> team_;
  Mutex mutex_;
  // Their queues are guarded by `mutex_`.
  std::deque<SizeClass> size_classes_;
  CondVar work_added_;
  CondVar memory_freed_;
  // The threads that are doing anything, and those of them that run a model or wait to.
  int busy_ ABSL_GUARDED_BY(mutex_) = 0;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  int64_t working_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

// Returns work that runs a function, and is never refused. Those with the same key, unless it is
// null, run together as far as their weights allow.
std::unique_ptr<Work> MakeTask(std::function<void(Worker&)> run, Owner owner = 0,
                               const void* key = nullptr, int64_t weight = 1);

}  // namespace gruve

#endif  // GRUVE_SCHEDULER_SCHEDULER_H_
