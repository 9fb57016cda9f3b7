// Work, and the queue that gathers it into batches.

#ifndef GRUVE_SESSION_WORK_QUEUE_H_
#define GRUVE_SESSION_WORK_QUEUE_H_

#include <chrono>
#include <deque>
#include <list>
#include <memory>
#include <typeindex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "gruve/graph/requester.h"
#include "gruve/session/counters.h"

namespace gruve {

class Work;
class Worker;
using Batch = std::vector<std::unique_ptr<Work>>;

// What running a model for one request takes. What it points to must last until the answer.
struct Demand {
  // With one, the work may be refused.
  const Requester* requester = nullptr;
  ModelCounters* counters = nullptr;
  int64_t rows = 1;
  // Of each row.
  int64_t frames = 0;
  // Of all rows.
  double multiply_adds = 0;
};

// Something to run, which may share a batch with others of its class and key.
class Work {
 public:
  // A null key shares with nothing. `weight` is how many rows of a batch it counts for.
  Work(const void* key, int64_t weight, const Demand& demand = {})
      : key_(key), weight_(weight), demand_(demand) {}
  virtual ~Work() = default;

  // Called on the first of `batch`.
  virtual void RunBatch(const Batch& batch, Worker& worker) = 0;
  // Called instead, if it has a requester, and that has gone or the work is past a limit. It can be
  // called from within Worker::Schedule.
  virtual void Refuse(const absl::Status& /*why*/, Worker& /*worker*/) {}

 private:
  friend class BulkPool;
  friend class WorkQueue;
  friend class Worker;

  const void* const key_;
  const int64_t weight_;
  const Demand demand_;
  std::chrono::steady_clock::time_point queued_at_;
};

// Gives out work in batches, taking turns among keys. Nothing waits for a batch to fill: it is as
// large as what has queued up. Not thread-safe.
class WorkQueue {
 public:
  using Seconds = std::chrono::duration<double>;
  // Past this a batch gains nothing, and would only hold up its first replies.
  static constexpr int64_t kFullBatchRows = 256;

  bool empty() const { return turns_.empty(); }
  void Add(std::unique_ptr<Work> work);
  // Empty if the queue is.
  Batch Take();

  // In multiply-adds, with an allowance for what a row takes besides.
  static double CostOf(const Work& work);
  // Tells it how fast its work gets done.
  void NotePace(double cost, Seconds taken);
  // Whether what it holds would take longer than `limit`, at the pace of late.
  bool IsBehind(Seconds limit, std::chrono::steady_clock::time_point now) const;

 private:
  using Key = std::pair<std::type_index, const void*>;

  std::deque<Key> turns_;
  absl::flat_hash_map<Key, std::list<std::unique_ptr<Work>>> waiting_;
  double waiting_cost_ = 0;
  // Sums in which older batches fade.
  double recent_cost_ = 0;
  Seconds recent_time_{};
  std::chrono::steady_clock::time_point busy_since_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_WORK_QUEUE_H_
