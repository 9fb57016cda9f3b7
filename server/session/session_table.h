// The table of the sessions that are in memory, with their locking, expiry and limits.

#ifndef GRUVE_SESSION_SESSION_TABLE_H_
#define GRUVE_SESSION_SESSION_TABLE_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "gruve/base/mutex.h"
#include "gruve/session/model_pins.h"
#include "gruve/session/session.h"
#include "gruve/session/session_shares.h"

namespace gruve {

// A tombstone is the entry that tells other servers that a stored session has ended.
inline constexpr std::chrono::hours kMaxTombstoneLifetime{1};

struct SessionLimits {
  // With a store, these two limit only what is in memory. The other sessions are parked: they are
  // dropped from memory, and fetched from the store when they are next used.
  int64_t max_sessions = 2'000'000;
  int64_t max_state_bytes = int64_t{4} << 30;
  std::chrono::nanoseconds idle_timeout = kDefaultIdleTimeout;
  // A stored session is parked when it has been idle for this long. 0 means kMaxTombstoneLifetime.
  std::chrono::nanoseconds park_after{};
};

// What a table needs of the store that backs it. The calls come from any thread, possibly with a
// shard of the table locked, and must not block.
class BackingStore {
 public:
  // Returns whether other servers use the same store.
  virtual bool is_shared() const = 0;
  // Replaces the record of a session that has expired with a tombstone, if the store is up.
  virtual void WriteTombstone(const ServedSession& session) = 0;
  // Asks for an early checkpoint, so that more sessions can be parked.
  virtual void RequestCheckpoint() = 0;

 protected:
  ~BackingStore() = default;
};

// Owns the sessions, and lends each to one holder at a time, in order of arrival. A session that is
// held never expires, and is never parked. Thread-safe.
//
// To rule out deadlock, nobody may hold one session while waiting for another.
class SessionTable {
 public:
  enum class EndReason : uint8_t { kClosed, kExpired };

  explicit SessionTable(const SessionLimits& limits = {},
                        ClockFunction clock = std::chrono::steady_clock::now);
  ~SessionTable();

  // Reading the clock costs as much as an Acquire, so callers read it once for many calls.
  TimePoint Now() const { return clock_(); }
  const SessionLimits& limits() const { return limits_; }
  // Returns the idle time-out of a session on `served` that asks for none.
  std::chrono::nanoseconds IdleTimeoutOf(const ServedModel& served) const {
    return served.idle_timeout.count() > 0 ? served.idle_timeout : limits_.idle_timeout;
  }
  int64_t session_count() const { return session_count_; }
  int64_t state_bytes() const { return state_bytes_; }
  // Returns the total number of times that sessions have been parked.
  int64_t parked_count() const { return parked_count_; }
  // Returns a number for a generation, an epoch or an id. It is never 0, this table never repeats
  // it, and no other table is likely to.
  uint64_t NewUniqueNumber() { return ++last_number_; }
  ModelPins& pins() { return pins_; }
  void set_has_several_owners(bool has_several) { shares_.set_has_several_owners(has_several); }
  bool has_several_owners() const { return shares_.has_several_owners(); }
  // `store` is not owned, and may be null.
  void set_backing_store(BackingStore* store) { store_ = store; }

  // Takes hold of a session. If another holds it, this returns null, and queues the waiter that
  // `make_waiter` returns, if any. A session that is not in memory gets a placeholder if it may be
  // in the store, or if the caller is about to open it on the model `opening`. Otherwise the result
  // is MissingError.
  absl::StatusOr<ServedSession*> Acquire(
      const SessionName& name, TimePoint now, absl::FunctionRef<SessionWaiter()> make_waiter,
      const std::shared_ptr<const ServedModel>& opening = nullptr);
  // Returns an error that says whether the session is unknown, has expired or was closed.
  absl::Status MissingError(const SessionName& name) const;

  // Only the holder of a session may call the functions of this group.

  // Passes the session to its next waiter, if any, which is scheduled on `worker`. Only a release
  // with `used` postpones the session's expiry.
  void Release(ServedSession& session, TimePoint now, bool used, Worker& worker);
  // Notes that a step is waiting, and returns since when the session has been stepping.
  static TimePoint NoteStep(ServedSession& session, TimePoint now);
  // Replaces the session's contents, unless they would exceed the limits.
  absl::Status Fill(ServedSession& session, SessionContents contents);
  // Drops the session's contents from memory. MissingError will report `reason`.
  void ResetToPlaceholder(ServedSession& session, std::optional<EndReason> reason = std::nullopt);
  // Fails if a larger state would exceed the limit. The caller allocates the state itself.
  absl::Status ChangeFormat(ServedSession& session,
                            const std::shared_ptr<const StateFormat>& format);
  // Calls `update`, so that a checkpoint sees all of its changes to the session or none.
  void UpdateContents(const ServedSession& session, absl::FunctionRef<void()> update) const;
  // Makes checkpoints skip the session until EndChange or UndoChange.
  void BeginChange(ServedSession& session);
  // Notes that the contents now equal the record under `epoch`. That is 0 if there is no record.
  void EndChange(ServedSession& session, uint64_t epoch, TimePoint last_used);
  void UndoChange(ServedSession& session, std::optional<SessionContents> before);
  // Makes the next checkpoint write the session, whose record may be missing or wrong.
  void NoteUnsaved(ServedSession& session);

  // This group is for checkpoints. They never hold a session, so they delay a step only for as long
  // as it takes to copy a state.

  // A session that is newer than its record. It can be freed at any time, so only the table may
  // dereference the pointer.
  struct Unsaved {
    uint64_t epoch;
    uint64_t hash;
    ServedSession* session;
    uint64_t position = 0;
  };
  // kFenced means that another server has taken the record.
  enum class SaveResult : uint8_t { kSaved, kFailed, kFenced };

  std::vector<Unsaved> ListUnsaved() const;
  int64_t CountUnsaved() const;
  // Calls `copy` on the session, with its shard locked. Returns false, and does nothing, if it has
  // gone or cannot be saved now. Otherwise EndSave must follow before any other write to the store.
  bool BeginSave(Unsaved& unsaved, absl::FunctionRef<void(const ServedSession&)> copy);
  void EndSave(const Unsaved& unsaved, SaveResult result);
  // Parks saved sessions until the table is within its limits, or no more can be parked.
  void ParkDownToLimits();

  // Returns the names of the sessions that close with a stream.
  std::vector<SessionSummary> SessionsOfStream(uint64_t stream_id) const;

  struct Page {
    std::vector<SessionSummary> sessions;
    // 0 after the last page.
    uint64_t next_cursor = 0;
  };
  // Lists the sessions that are not stored, of all owners or models if that argument is empty.
  // Start at cursor 0.
  Page List(std::optional<Owner> owner, std::string_view model, uint64_t cursor,
            size_t page_size) const;
  // Updates the summary of a stored record, if this server has the session under `epoch`.
  void UpdateSummary(SessionSummary& summary, uint64_t epoch) const;

  // Frees the sessions that have expired, and parks the idle ones. Call it periodically.
  void Sweep();

 private:
  class Shard;

  BackingStore* store() const { return store_; }
  Shard& ShardOf(uint64_t hash) const;
  bool IsOverLimits() const;
  absl::Status Reserve(int64_t sessions, int64_t bytes, bool is_stored);
  // Returns whether a session with these contents counts towards its owner's share of memory.
  bool CannotBeParked(const SessionContents& contents) const;
  void ParkSomeExcess();
  // Returns how long the session may be idle before it expires or is parked.
  std::chrono::nanoseconds MaxTimeInMemory(const ServedSession& session) const;
  SessionWaiter ReleaseToWaiter(ServedSession& session, TimePoint now, bool used);

  // The session's shard must be locked for these.
  void SwapContents(ServedSession& session, SessionContents& contents);
  void Clear(Shard& shard, ServedSession& session);
  void Remove(Shard& shard, ServedSession& session);
  void Expire(Shard& shard, ServedSession& session);
  void Park(Shard& shard, ServedSession& session);

  const SessionLimits limits_;
  const ClockFunction clock_;
  mutable std::vector<Shard> shards_;
  std::atomic<BackingStore*> store_ = nullptr;
  std::atomic<int64_t> session_count_ = 0;
  std::atomic<int64_t> state_bytes_ = 0;
  std::atomic<uint64_t> last_number_;
  std::atomic<uint64_t> next_to_park_ = 0;
  std::atomic<int64_t> parked_count_ = 0;
  ModelPins pins_;
  SessionShares shares_{limits_.max_sessions, limits_.max_state_bytes};

  // When both are needed, a shard is locked first.
  mutable Mutex streams_mutex_;
  absl::flat_hash_map<uint64_t, absl::flat_hash_set<const ServedSession*>> by_stream_
      ABSL_GUARDED_BY(streams_mutex_);
};

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_TABLE_H_
