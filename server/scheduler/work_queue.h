// Units of work, and the queue that gathers them into batches.

#ifndef GRUVE_SCHEDULER_WORK_QUEUE_H_
#define GRUVE_SCHEDULER_WORK_QUEUE_H_

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <typeindex>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "gruve/access/identity.h"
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
  Owner owner = 0;
  // For steps, since when the oldest of their sessions has been stepping.
  std::optional<TimePoint> live_since;
  // The working memory of the thread that runs it, if that can be large.
  int64_t working_bytes = 0;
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
  // can happen on any thread, and within Worker::Schedule.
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

// Groups work into batches. It never waits for a batch to fill: a batch is whatever has queued up.
// Owners take turns, and so do the keys of each owner. Not thread-safe.
//
// Work of one owner and key runs in order of arrival until a backlog forms. Then the streams that
// have been live for longest get at least every other turn, so that a flood does not stall them.
class WorkQueue {
 public:
  // A larger batch would be no faster, and would delay its first replies.
  static constexpr int64_t kFullBatchRows = 256;

  // `max_wait` is the longest that work should wait.
  explicit WorkQueue(Seconds max_wait) : max_wait_(max_wait) {}

  bool empty() const { return turns_.empty(); }
  int64_t owner_count() const { return std::ssize(turns_); }
  bool HasOnlyWorkOf(Owner owner) const {
    return turns_.size() == 1 && turns_.front()->owner == owner;
  }
  void Add(std::unique_ptr<Work> work);
  // Returns the next batch, which is empty if the queue is.
  Batch Take(TimePoint now);

  // Returns the cost in multiply-adds, with an allowance for each row's overhead.
  static double CostOf(const Work& work);
  void RecordThroughput(double cost, Seconds taken);
  // Returns whether new work of this owner would be shed.
  bool IsOverloadedBy(Owner owner, TimePoint now) const;
  // Removes work that would wait too long at the recent throughput, and returns it to be refused.
  // That is the most junior work of the owner who has the most.
  Batch Shed(TimePoint now);
  // Removes and returns the work that has waited too long already.
  Batch TakeOverdue(TimePoint now);
  bool has_shed_lately(TimePoint now) const { return shed_at_ && now - *shed_at_ < max_wait_; }

 private:
  using Key = std::pair<std::type_index, const void*>;
  struct OwnerLanes;

  // The work of one owner and key.
  struct Lane {
    OwnerLanes* owner = nullptr;
    std::optional<Key> key;
    // Arrivals are numbered.
    std::map<uint64_t, std::unique_ptr<Work>> by_arrival;
    std::set<std::pair<TimePoint, uint64_t>> by_seniority;
    double cost = 0;
    uint64_t taken = 0;
    std::list<Lane*>::iterator among_owners_lanes;
    std::list<Lane*>::iterator among_keys_lanes;
  };
  struct OwnerLanes {
    Owner owner = 0;
    // The first has the next turn.
    std::list<Lane*> lanes;
    double cost = 0;
    std::list<OwnerLanes*>::iterator among_turns;
    bool has_had_turn = false;
  };

  static TimePoint SeniorityOf(const Work& work);
  // Returns whether work of that cost takes longer than `max_wait_`.
  bool IsTooMuch(double cost, TimePoint now) const;
  const OwnerLanes& CostliestOwner() const;
  uint64_t NextArrivalOf(const Lane& lane, TimePoint now) const;
  // Destroys the lane if this empties it.
  std::unique_ptr<Work> Remove(Lane& lane, uint64_t arrival);

  const Seconds max_wait_;
  absl::node_hash_map<std::pair<Owner, Key>, Lane> lanes_;
  absl::node_hash_map<Owner, OwnerLanes> owners_;
  absl::node_hash_map<Key, std::list<Lane*>> lanes_of_key_;
  std::list<OwnerLanes*> turns_;
  uint64_t arrivals_ = 0;
  double waiting_cost_ = 0;
  // Exponentially decaying sums over the batches that have run.
  double recent_cost_ = 0;
  Seconds recent_time_{};
  TimePoint busy_since_;
  std::optional<TimePoint> shed_at_;
};

}  // namespace gruve

#endif  // GRUVE_SCHEDULER_WORK_QUEUE_H_
