#ifndef GRUVE_SESSION_KEEPER_H_
#define GRUVE_SESSION_KEEPER_H_

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "gruve/session/model_archives.h"
#include "gruve/session/scheduler.h"
#include "gruve/store/state_store.h"

namespace gruve {

struct KeeperOptions {
  std::chrono::nanoseconds checkpoint_interval = std::chrono::seconds(1);
  // A step is in the store before its reply.
  bool durable_steps = false;
  // It is called in the bulk pool.
  ModelFinder find_model;
  // Once this many errands wait for the store, more fail. Each holds about a kilobyte.
  size_t max_waiting_errands = 1 << 17;
};

struct StoreCounters {
  // The last write and the last checkpoint succeeded, and the store has room.
  bool up = true;
  // Calls to the store that failed.
  int64_t failures = 0;
  // Of records and tombstones.
  int64_t writes = 0;
  int64_t written_bytes = 0;
  // Records that were taken from the store.
  int64_t loads = 0;
  // Writes that were refused, since another server had taken the session.
  int64_t fenced_writes = 0;
  // Records that are damaged, or of other weights.
  int64_t refused_records = 0;
  // How often a session has left memory for the store.
  int64_t parked = 0;

  // Those whose records are behind them.
  int64_t unsaved_sessions = 0;
  // Of all servers. One that has expired counts until it is cleared away.
  int64_t stored_sessions = 0;
  // No step that is older than this is missing from the store.
  double durable_lag_seconds = 0;
  // Of the last checkpoint that wrote anything: the lag just before it ended, and its duration.
  double checkpoint_lag_seconds = 0;
  double checkpoint_seconds = 0;
};

inline constexpr std::chrono::hours kMaxTombstone{1};

// Something for the keeper's thread to do with the store.
struct Errand {
  using Done = std::function<void(const absl::Status&, StoreOperation&, Worker&)>;

  StoreOperation operation;
  // If set, it is called instead.
  std::function<absl::Status(StateStore&)> visit;
  // Both or neither. An error is UNAVAILABLE.
  std::shared_ptr<Mailbox> mailbox;
  Done done;
  // If set, the record is made from this when its turn comes, so that few records exist at once.
  // Its holder leaves it as it is until `done`.
  const ServedSession* source = nullptr;
  // If set, it receives the result in place of `done`.
  std::shared_ptr<std::promise<absl::Status>> result;
};

// Keeps a table's sessions in a store. Its thread is the only one that waits for the store: it
// writes checkpoints, and between their batches runs all the errands that have queued up, as one
// write. Thread-safe. It must be made before the table is used, and destroyed after the last
// request is answered, but before the bulk pool.
class Keeper {
 public:
  Keeper(KeeperOptions options, std::unique_ptr<StateStore> store, SessionTable& table);
  // Writes no checkpoint.
  ~Keeper();

  // Returns once the steps that have been answered are in the store, or that has failed.
  absl::Status Checkpoint();
  // A checkpoint, after which each step is durable before its reply. A client can then move to
  // another server at any moment, and find its last step there.
  void BeginDrain();
  StoreCounters counters() const;
  // Calls `visit` on the keeper's thread, and waits for it. An error is UNAVAILABLE.
  absl::Status Visit(std::function<absl::Status(StateStore&)> visit);

  // The rest is for the table, and for those who hold its sessions.

  const ModelFinder& find_model() const { return options_.find_model; }
  bool durable_steps() const { return durable_steps_; }
  bool is_shared() const { return is_shared_; }
  bool is_up() const { return is_up_; }
  // How much longer than its session may be idle a record lives, since it is written late.
  std::chrono::nanoseconds grace() const {
    return options_.checkpoint_interval + std::chrono::seconds(1);
  }
  // How long a session has been idle, if its record has `lifetime` left. That is by the store's
  // clock, so the servers' clocks need not agree.
  std::chrono::nanoseconds IdleOf(std::chrono::nanoseconds idle_timeout,
                                  std::chrono::milliseconds lifetime) const;

  // They run in order, or all fail if too many are waiting.
  void Submit(std::span<Errand> errands);
  // Replaces the record of a session that has expired with a tombstone, if the store is up.
  void Bury(const ServedSession& session);
  // Removes a record whose opening has been called off, as soon as the store is up.
  void Revoke(std::string key, uint64_t epoch);
  void HastenCheckpoint();
  void CountRefusedRecord();

 private:
  using TimePoint = SessionTable::TimePoint;
  using Seconds = std::chrono::duration<double>;

  static constexpr size_t kMaxErrandBytes = 16 << 20;

  // These are for its thread.
  void Serve();
  void RunErrands();
  void RunSomeErrands(std::span<Errand> errands);
  void NoteRecordSizes(std::span<const StoreOperation> operations, bool were_applied);
  absl::Status RunCheckpoint();
  void LookAfterStore();
  absl::Status RunRevocations();
  absl::Status Apply(std::span<StoreOperation> operations);
  void NoteOutcomes(std::span<const StoreOperation> operations);
  // Fails at once for a moment after a failure, so that a store that hangs holds up few requests.
  absl::Status Try(absl::FunctionRef<absl::Status()> call);
  void NoteHealth();

  const KeeperOptions options_;
  const std::unique_ptr<StateStore> store_;
  const bool is_shared_;
  SessionTable& table_;
  std::atomic<bool> durable_steps_;
  std::atomic<bool> is_up_ = true;

  // These belong to its thread.
  uint64_t last_serial_ = 0;
  // What a record that is yet to be loaded counts for in a batch.
  size_t expected_record_bytes_ = kMaxErrandBytes;
  // The largest of the last batch that had any.
  size_t recent_record_bytes_ = 0;
  absl::Status last_failure_;
  TimePoint retry_at_ = TimePoint::min();
  bool writes_work_ = true;
  bool checkpoints_work_ = true;
  // The size of the last record that the store had no room for, or 0 once it has room for that.
  size_t refused_record_bytes_ = 0;
  ArchiveWriter archives_;

  // Locked after a shard of the table, if at all.
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Errand> errands_;
  std::vector<StoreOperation> revocations_;
  std::vector<std::promise<absl::Status>> awaiting_checkpoint_;
  bool is_hastened_ = false;
  bool is_stopping_ = false;
  StoreCounters counters_;
  // When the last complete checkpoint began.
  TimePoint saved_until_;

  std::thread thread_;
};

// Says that a session has ended, for as long as another server may have a copy of it.
StoreOperation TombstoneOf(const ServedSession& session, SessionTable::Ending ending);

// Gathers a worker's errands, so that they reach the store together when this is destroyed.
class Errands {
 public:
  explicit Errands(Worker& worker) : worker_(worker) {}
  Errands(const Errands&) = delete;
  Errands& operator=(const Errands&) = delete;
  ~Errands() {
    if (!errands_.empty()) worker_.sessions().keeper()->Submit(errands_);
  }

  Worker& worker() const { return worker_; }
  // Only if there is a store. `done` is called later, on this worker if that is listening.
  void Add(StoreOperation operation, Errand::Done done, const ServedSession* source = nullptr) {
    errands_.push_back({std::move(operation), nullptr, worker_.mailbox(), std::move(done), source});
  }

 private:
  Worker& worker_;
  std::vector<Errand> errands_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_KEEPER_H_
