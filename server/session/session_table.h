#ifndef GRUVE_SESSION_SESSION_TABLE_H_
#define GRUVE_SESSION_SESSION_TABLE_H_

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "gruve/session/model_pins.h"
#include "gruve/session/session.h"

namespace gruve {

class Keeper;

struct SessionLimits {
  // With a store, these two limit what is in memory, and the rest is parked.
  int64_t max_sessions = 2'000'000;
  int64_t max_state_bytes = int64_t{4} << 30;
  std::chrono::nanoseconds idle_timeout = std::chrono::minutes(10);
  // A stored session that is idle for this long leaves memory. 0 leaves that to the limits.
  std::chrono::nanoseconds park_after{};
};

// Owns the sessions that are in memory, and lends each to one holder at a time, in order of asking.
// A session that is held never expires, and is never parked. Thread-safe.
//
// Nobody may keep one session while waiting for another, which is why there is no deadlock.
class SessionTable {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;
  using Clock = std::function<TimePoint()>;
  static constexpr size_t kMaxIdBytes = 128;
  enum class Ending : uint8_t { kClosed, kExpired };

  explicit SessionTable(const SessionLimits& limits = {},
                        Clock clock = std::chrono::steady_clock::now);
  ~SessionTable();

  // Read once for many calls, since it costs as much as one of them.
  TimePoint Now() const { return clock_(); }
  const SessionLimits& limits() const { return limits_; }
  // The idle time-out of a session on `served` that asks for none.
  std::chrono::nanoseconds IdleTimeoutOf(const ServedModel& served) const {
    return served.idle_timeout.count() > 0 ? served.idle_timeout : limits_.idle_timeout;
  }
  int64_t session_count() const { return session_count_; }
  int64_t state_bytes() const { return state_bytes_; }
  // Never 0, and unlike any other of this table or, in all likelihood, of any other.
  uint64_t NewGeneration() { return ++last_generation_; }
  // Null without a store.
  Keeper* keeper() const { return keeper_; }
  ModelPins& pins() { return pins_; }

  // Takes hold of a session, or else returns null and queues what `make_waiter` gives, if anything.
  // A name that is not in memory gives a vacant session if it may be in the store, or is to be
  // opened on `opening`. Otherwise it gives MissingError.
  absl::StatusOr<ServedSession*> Acquire(
      const SessionName& name, TimePoint now, absl::FunctionRef<SessionWaiter()> make_waiter,
      const std::shared_ptr<const ServedModel>& opening = nullptr);
  // Tells apart a session that is unknown, has expired or was closed.
  absl::Status MissingError(const SessionName& name) const;

  // These are for the holder.

  // If a waiter is returned, it now holds the session, and the caller must see that it runs.
  // Looking at a session is not a use, and does not put off its expiry.
  [[nodiscard]] SessionWaiter Release(ServedSession& session, TimePoint now, bool used = true);
  // Replaces its contents, unless they do not fit the limits.
  absl::Status Fill(ServedSession& session, SessionContents contents);
  // Drops its contents from memory.
  void Vacate(ServedSession& session, std::optional<Ending> ending = std::nullopt);
  // An error if a larger state does not fit the limit. The state itself is left to the caller.
  absl::Status ChangeFormat(ServedSession& session,
                            const std::shared_ptr<const StateFormat>& format);
  // To be held while a step is committed, so that a checkpoint sees all of it or none.
  [[nodiscard]] std::unique_lock<std::mutex> LockContents(const ServedSession& session) const;

  // Checkpoints pass over a session from here until its change is ended or undone.
  void BeginChange(ServedSession& session);
  // Its contents are those of its record under `epoch`, or it has no record and that is 0.
  void EndChange(ServedSession& session, uint64_t epoch, TimePoint last_used);
  void UndoChange(ServedSession& session, std::optional<SessionContents> before);
  // Its record may be missing or wrong, so the next checkpoint writes it.
  void NoteUnsaved(ServedSession& session);

  // The names of the sessions that were opened with `tie`.
  std::vector<SessionFacts> TiedTo(uint64_t tie) const;

  struct Page {
    std::vector<SessionFacts> sessions;
    // 0 after the last page.
    uint64_t next_cursor = 0;
  };
  // Those without a record, of one model, or of all if `model` is empty. The first cursor is 0.
  Page List(Owner owner, std::string_view model, uint64_t cursor, size_t page_size) const;
  // Brings the facts of a record up to date, if this server has the session under `epoch`.
  void Freshen(SessionFacts& facts, uint64_t epoch) const;

  // Frees the sessions that have expired, and parks the idle. Without it, one that has expired is
  // freed only when it is next named.
  void Sweep();

 private:
  friend class CheckpointPass;
  friend class Keeper;
  class Shard;
  static constexpr int kShardBits = 8;

  Shard& ShardOf(uint64_t hash) const;
  bool IsOverLimits() const;
  absl::Status Reserve(int64_t sessions, int64_t bytes, bool is_stored);
  void ParkExcess();
  // How long it may be idle before it leaves memory, one way or the other.
  std::chrono::nanoseconds StayOf(const ServedSession& session) const;

  // With its shard locked.
  void Replace(ServedSession& session, SessionContents& contents);
  void Empty(Shard& shard, ServedSession& session);
  void Remove(Shard& shard, ServedSession& session);
  void Expire(Shard& shard, ServedSession& session);
  void Park(Shard& shard, ServedSession& session);

  const SessionLimits limits_;
  const Clock clock_;
  const std::unique_ptr<Shard[]> shards_;
  std::atomic<Keeper*> keeper_ = nullptr;
  std::atomic<int64_t> session_count_ = 0;
  std::atomic<int64_t> state_bytes_ = 0;
  std::atomic<uint64_t> last_generation_;
  std::atomic<uint64_t> next_to_park_ = 0;
  std::atomic<int64_t> parked_count_ = 0;
  ModelPins pins_;

  // Locked after a shard, if at all.
  mutable std::mutex ties_mutex_;
  absl::flat_hash_map<uint64_t, absl::flat_hash_set<const ServedSession*>> ties_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_TABLE_H_
