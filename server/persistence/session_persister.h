// Keeps a table's sessions in a state store, by periodic checkpoints and on request.

#ifndef GRUVE_PERSISTENCE_SESSION_PERSISTER_H_
#define GRUVE_PERSISTENCE_SESSION_PERSISTER_H_

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "gruve/persistence/model_archives.h"
#include "gruve/persistence/store_shares.h"
#include "gruve/session/session_table.h"
#include "gruve/store/state_store.h"

namespace gruve {

struct PersisterOptions {
  std::chrono::nanoseconds checkpoint_interval = std::chrono::seconds(1);
  // Stores each step before it is answered.
  bool durable_steps = false;
  // Finds the model of a record that is being restored. It is called in the bulk pool.
  ModelFinder find_model;
  // Requests fail while this many are waiting for the store. Each takes about a kilobyte.
  size_t max_waiting_requests = 1 << 17;
  // Checkpoints come less often than `checkpoint_interval` if they would take more cores than this.
  double max_checkpoint_cores = 1;
};

struct StoreCounters {
  // The last write and the last checkpoint succeeded, and the store has room.
  bool up = true;
  // Calls to the store that failed.
  int64_t failures = 0;
  // Writes of records and tombstones.
  int64_t writes = 0;
  int64_t written_bytes = 0;
  // Records that were taken from the store.
  int64_t loads = 0;
  // Writes that were refused, since another server had taken the session.
  int64_t fenced_writes = 0;
  // Records that are corrupt, or were made with other weights.
  int64_t refused_records = 0;
  // How often a session has left memory for the store.
  int64_t parked = 0;

  // Sessions that are newer than their records.
  int64_t unsaved_sessions = 0;
  // The sessions of all servers. One that has expired counts until the store deletes it.
  int64_t stored_sessions = 0;
  // Every step that is older than this is in the store.
  double durable_lag_seconds = 0;
  // For the last checkpoint that wrote anything: the lag just before it ended, and its duration.
  double checkpoint_lag_seconds = 0;
  double checkpoint_seconds = 0;
};

// One operation for the persister's thread to apply to the store.
struct StoreRequest {
  StoreOperation operation;
  // If this is set, it is called in place of applying `operation`.
  std::function<absl::Status(StateStore&)> call;
  // `done` gets the result, on the worker of `mailbox`. Set both or neither. An error is
  // UNAVAILABLE, or RESOURCE_EXHAUSTED for a new session beyond its owner's share of the store.
  std::shared_ptr<Mailbox> mailbox;
  std::function<void(const absl::Status&, StoreOperation&, Worker&)> done;
  // If this is set, the record is encoded from it just before the write, so that few records exist
  // at once. Its holder must not change it until `done`.
  const ServedSession* source = nullptr;
  // If this is set, it gets the result in place of `done`.
  std::shared_ptr<std::promise<absl::Status>> result;
};

// Owns the store, and the only thread that calls it. That thread writes checkpoints in batches, and
// applies the queued requests between them. Thread-safe.
//
// Create it before the table is used. Its results may go to the bulk pool, whose tasks may use it
// in turn. So call Stop before the pool is destroyed, and destroy the persister after that.
class SessionPersister final : public BackingStore {
 public:
  SessionPersister(PersisterOptions options, std::unique_ptr<StateStore> store,
                   SessionTable& table);
  ~SessionPersister();

  // Runs the requests that are waiting, and fails any later ones. Does not write a last checkpoint.
  void Stop();

  // Blocks until every step that has been answered is in the store, or writing has failed.
  absl::Status Checkpoint();
  // Writes a checkpoint, and from then on stores each step before it is answered. A client can then
  // move to another server at any moment, and find its last step there.
  void BeginDrain();
  StoreCounters counters() const;
  // Runs `call` on the persister's thread, and blocks until it is done. An error is UNAVAILABLE.
  absl::Status CallStore(std::function<absl::Status(StateStore&)> call);
  // Queues requests, to run in order. They all fail if too many are waiting already.
  void Submit(std::span<StoreRequest> requests);

  bool is_shared() const override { return is_shared_; }
  void WriteTombstone(const ServedSession& session) override;
  void RequestCheckpoint() override;

  const ModelFinder& find_model() const { return options_.find_model; }
  bool durable_steps() const { return durable_steps_; }
  bool is_up() const { return is_up_; }
  // Returns a write for a session that has been idle for `idle`. The caller adds the record.
  StoreOperation MakeWrite(const ServedSession& session, std::chrono::nanoseconds idle) const;
  // Returns how long a session has been idle, if its record has `lifetime` left. That is measured
  // by the store's clock, so the servers' clocks need not agree.
  std::chrono::nanoseconds IdleTimeOf(std::chrono::nanoseconds idle_timeout,
                                      std::chrono::milliseconds lifetime) const;
  // Erases the record of a session whose opening has failed, as soon as the store is up.
  void EraseAbandonedRecord(std::string key, uint64_t epoch);
  void CountRefusedRecord();

 private:
  static constexpr size_t kMaxRequestBatchBytes = 16 << 20;

  // The extra time to live of a record, which covers the delay until the next checkpoint.
  std::chrono::nanoseconds grace() const {
    return options_.checkpoint_interval + std::chrono::seconds(1);
  }

  // These run on the persister's thread.
  void RunThread();
  void RunRequests();
  void RunRequestBatch(std::span<StoreRequest> requests);
  // Answers the requests that would open a session beyond its owner's share, and returns the rest.
  std::span<StoreRequest> RefuseBeyondShares(std::span<StoreRequest> requests);
  void NoteRecordSizes(std::span<const StoreOperation> operations, bool were_applied);
  absl::Status RunCheckpoint();
  // Saves one batch from the front of `rest`, and removes it from there.
  absl::Status SaveBatch(std::span<SessionTable::Unsaved>& rest, bool& found_no_room);
  void MaintainStore();
  absl::Status RunErasures();
  absl::Status Apply(std::span<StoreOperation> operations);
  void NoteOutcomes(std::span<const StoreOperation> operations);
  // Calls the store. For a moment after a failure it fails at once, so that a store that hangs
  // delays few requests.
  absl::Status Try(absl::FunctionRef<absl::Status()> call);
  void UpdateHealth();

  const PersisterOptions options_;
  const std::unique_ptr<StateStore> store_;
  const bool is_shared_;
  SessionTable& table_;
  std::atomic<bool> durable_steps_;
  std::atomic<bool> is_up_ = true;

  // Only the persister's thread uses this group.
  uint64_t last_serial_ = 0;
  // The size that is assumed for a record that has not been loaded yet.
  size_t expected_record_bytes_ = kMaxRequestBatchBytes;
  // The size of the largest record in the last batch that had any.
  size_t recent_record_bytes_ = 0;
  // The CPU time of the requests that have run in the middle of checkpoints.
  std::chrono::nanoseconds time_on_requests_{};
  absl::Status last_failure_;
  TimePoint retry_at_ = TimePoint::min();
  bool last_write_ok_ = true;
  bool last_checkpoint_ok_ = true;
  // The size of the last record that the store had no room for, or 0 once it has room for that.
  size_t refused_record_bytes_ = 0;
  ArchiveWriter archives_;
  StoreShares shares_;

  // When both are needed, a shard of the table is locked first.
  mutable Mutex mutex_;
  CondVar changed_;
  std::vector<StoreRequest> requests_ ABSL_GUARDED_BY(mutex_);
  std::vector<StoreOperation> erasures_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::promise<absl::Status>> awaiting_checkpoint_ ABSL_GUARDED_BY(mutex_);
  bool is_checkpoint_requested_ ABSL_GUARDED_BY(mutex_) = false;
  bool is_stopping_ ABSL_GUARDED_BY(mutex_) = false;
  StoreCounters counters_ ABSL_GUARDED_BY(mutex_);
  // When the last complete checkpoint began.
  TimePoint saved_until_ ABSL_GUARDED_BY(mutex_);

  std::thread thread_;
};

// Returns the write that tells other servers, which may have copies of a session, that it ended.
StoreOperation TombstoneOf(const ServedSession& session, SessionTable::EndReason reason);

}  // namespace gruve

#endif  // GRUVE_PERSISTENCE_SESSION_PERSISTER_H_
