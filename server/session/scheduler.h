// The threads that run work, and what they refuse.

#ifndef GRUVE_SESSION_SCHEDULER_H_
#define GRUVE_SESSION_SCHEDULER_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "gruve/graph/value.h"
#include "gruve/session/session_table.h"
#include "gruve/session/work_queue.h"

namespace gruve {

struct WorkLimits {
  // A queue that holds more work than it can do in this time takes no more requests.
  double max_queue_seconds = 5;
  // Of one request. The second is a few minutes of a core.
  int64_t max_frames = 1 << 24;
  double max_multiply_adds = 1e13;
};

class BulkPool;
class ThreadTeam;

// The way to a worker from other threads. Thread-safe. It may outlive the worker, but must not be
// posted to once the pool has gone.
class Mailbox {
 public:
  explicit Mailbox(BulkPool& bulk) : bulk_(bulk) {}

  // The task runs once: on the worker while that is listening, and otherwise in the pool.
  void Post(std::function<void(Worker&)> task);

  // These are for the worker's thread. `wake` must lead it to call Deliver. It is called with the
  // mailbox locked, and not again until then.
  void Listen(std::function<void()> wake);
  void Deliver(Worker& worker);
  // From any thread. What has been posted must still be delivered.
  void StopListening() { Listen(nullptr); }

 private:
  BulkPool& bulk_;
  std::mutex mutex_;
  std::function<void()> wake_;
  std::vector<std::function<void(Worker&)>> tasks_;
};

// What one thread needs to run work: its own queue, and its memory. Only that thread uses it.
class Worker {
 public:
  Worker(SessionTable& sessions, BulkPool& bulk);

  SessionTable& sessions() const { return sessions_; }
  Workspace& workspace() { return workspace_; }
  // For the states that steps compute, before they are committed.
  Scratch& next_states() { return next_states_; }
  const std::shared_ptr<Mailbox>& mailbox() const { return mailbox_; }

  // Long work goes to the pool, where it delays no stream. The rest stays on this thread.
  void Schedule(std::unique_ptr<Work> work, bool is_long);
  void Schedule(std::function<void(Worker&)> task, bool is_long);
  // Releases a session, and schedules whoever is next in line for it.
  void Release(ServedSession& session, SessionTable::TimePoint now, bool used = true);
  // RESOURCE_EXHAUSTED while its own queue is too long to take a request.
  absl::Status CheckRoom() const;

  bool has_work() const { return !queue_.empty(); }
  // Runs one batch of its own work.
  void RunNext();
  void RunAll() {
    while (has_work()) RunNext();
  }
  // For RunBatch to call once it has computed, and before it answers.
  void CountBatch(const Batch& batch, SessionTable::TimePoint now);
  // How much work it has ever been given.
  int64_t scheduled_count() const { return scheduled_count_; }

 private:
  friend class BulkPool;
  struct Pace {
    double cost = 0;
    WorkQueue::Seconds taken{};
  };

  Pace Run(Batch batch);

  SessionTable& sessions_;
  BulkPool& bulk_;
  const std::shared_ptr<Mailbox> mailbox_;
  WorkQueue queue_;
  Workspace workspace_;
  Scratch next_states_;
  SessionTable::TimePoint batch_started_;
  // The batch may have stopped early, which says nothing of the pace.
  bool batch_was_abandoned_ = false;
  int64_t scheduled_count_ = 0;
};

// Threads of low priority, for work that takes long. Thread-safe.
class BulkPool {
 public:
  // The limits are those of its workers too.
  BulkPool(SessionTable& sessions, int thread_count, const WorkLimits& limits = {});
  // Finishes the work that is queued.
  ~BulkPool();

  const WorkLimits& limits() const { return limits_; }
  void Add(std::unique_ptr<Work> work);
  void Add(std::function<void(Worker&)> task);
  bool IsBehind(SessionTable::TimePoint now);

 private:
  void Serve();

  SessionTable& sessions_;
  const WorkLimits limits_;
  const int thread_count_;
  // Lent to a batch that would leave cores idle.
  const std::unique_ptr<ThreadTeam> team_;
  std::mutex mutex_;
  std::condition_variable changed_;
  WorkQueue queue_;
  int running_ = 0;
  bool stopping_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_SCHEDULER_H_
