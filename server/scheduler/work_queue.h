// Units of work, and the queue that gathers them into batches.

#ifndef GRUVE_SCHEDULER_WORK_QUEUE_H_
#define GRUVE_SCHEDULER_WORK_QUEUE_H_

#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <typeindex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "gruve/graph/requester.h"
#include "gruve/scheduler/counters.h"

namespace gruve {

class Work;
class Worker;
using Batch = std::vector<std::unique_ptr<Work>>;
using Seconds = std::chrono::duration<double>;
using TimePoint = std::chrono::steady_clock::time_point;

// The size of one request's work, and who waits for it. The pointers must stay valid until the
// request is answered.
struct WorkInfo {
  // Work without a requester is never refused.
  const Requester* requester = nullptr;
  ModelCounters* counters = nullptr;
  int64_t rows = 1;
  int64_t frames_per_row = 0;
  // The total over all rows.
  double multiply_adds = 0;
};

// Something to run. It can share a batch with other work of the same class and key.
class Work {
 public:
  // Work with a null key runs alone. `weight` is the number of rows that it counts for in a batch.
  Work(const void* key, int64_t weight, const WorkInfo& info = {})
      : key_(key), weight_(weight), info_(info) {}
  virtual ~Work() = default;

  // Runs all of `batch`. It is called on the batch's first element.
  virtual void RunBatch(const Batch& batch, Worker& worker) = 0;
  // Called instead of running the work, if its requester has gone or it exceeds a limit. This
  // can happen within Worker::Schedule.
  virtual void Refuse(const absl::Status& /*why*/, Worker& /*worker*/) {}

 private:
  friend class BulkPool;
  friend class WorkQueue;
  friend class Worker;

  const void* const key_;
  const int64_t weight_;
  const WorkInfo info_;
  TimePoint queued_at_;
};

// Groups work into batches, and serves the keys round-robin. It never waits for a batch to fill: a
// batch is whatever has queued up. Not thread-safe.
class WorkQueue {
 public:
  // A larger batch would be no faster, and would delay its first replies.
  static constexpr int64_t kFullBatchRows = 256;

  bool empty() const { return round_robin_.empty(); }
  void Add(std::unique_ptr<Work> work);
  // Returns the next batch, which is empty if the queue is.
  Batch Take();

  // Returns the cost in multiply-adds, with an allowance for each row's overhead.
  static double CostOf(const Work& work);
  void RecordThroughput(double cost, Seconds taken);
  // Returns whether the queued work would take longer than `limit` at the recent throughput.
  bool IsOverloaded(Seconds limit, TimePoint now) const;

 private:
  using Key = std::pair<std::type_index, const void*>;

  std::deque<Key> round_robin_;
  absl::flat_hash_map<Key, std::list<std::unique_ptr<Work>>> waiting_;
  double waiting_cost_ = 0;
  // Exponentially decaying sums over the batches that have run.
  double recent_cost_ = 0;
  Seconds recent_time_{};
  TimePoint busy_since_;
};

}  // namespace gruve

#endif  // GRUVE_SCHEDULER_WORK_QUEUE_H_
