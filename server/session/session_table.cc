#include "gruve/session/session_table.h"

#include <algorithm>
#include <deque>
#include <random>

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr int kShardBits = 8;

struct SessionKey {
  SessionName name;
  uint64_t hash;

  static SessionKey Of(const SessionName& name) {
    return {name, absl::HashOf(name.owner, Piece(name.model), Piece(name.id))};
  }
};

// Returns a number below 2^52, so that a client whose numbers are doubles can hold it exactly.
uint64_t RandomFirstNumber() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>(0, uint64_t{1} << 52)(device);
}

void CopyForListings(ServedSession& session) {
  session.listed_generation = session.generation;
  session.listed_position = session.position;
  session.listed_state_bytes = static_cast<int32_t>(session.format->bytes());
}

SessionSummary ListedSummary(const ServedSession& session, TimePoint now) {
  return {.model = session.served->name,
          .id = session.id,
          .generation = session.listed_generation,
          .position = session.listed_position,
          .state_bytes = session.listed_state_bytes,
          .idle = std::max(now - session.last_used, {}),
          .idle_timeout = session.idle_timeout,
          .model_version = session.served->version,
          .owner = session.owner};
}

// Returns whether a session of this name could ever have been opened. Models are named after files,
// whose names have at most 255 bytes.
bool IsPossibleName(const SessionName& name) {
  return CheckSessionId(name.id).ok() && !name.model.empty() && name.model.size() <= 255;
}

}  // namespace

// The sessions whose hashes have the same top bits, and how the most recent of them ended.
class alignas(64) SessionTable::Shard {
 public:
  struct Hash {
    using is_transparent = void;
    size_t operator()(const SessionKey& key) const { return key.hash; }
    size_t operator()(const ServedSession* session) const { return session->hash; }
  };
  struct Equal {
    using is_transparent = void;
    bool operator()(const ServedSession* a, const ServedSession* b) const { return a == b; }
    bool operator()(const ServedSession* session, const SessionKey& key) const {
      return session->id == key.name.id && session->served->name == key.name.model &&
             session->owner == key.name.owner;
    }
  };

  static bool HasExpired(const ServedSession& session, TimePoint now) {
    return !session.held && now - session.last_used > session.idle_timeout;
  }

  void NoteEnding(uint64_t hash, EndReason reason) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    // Over all shards, this remembers about a million sessions.
    constexpr size_t kEndingsKept = 4096;
    endings_[hash] = {reason, ++ending_count_};
    ending_order_.push_back(hash);
    if (ending_order_.size() <= kEndingsKept) return;
    // The id may have ended again since.
    const auto oldest = endings_.find(ending_order_.front());
    if (oldest != endings_.end() && ending_count_ - oldest->second.serial >= kEndingsKept) {
      endings_.erase(oldest);
    }
    ending_order_.pop_front();
  }

  // Returns an error that says why there is no such session. `store` may be null.
  absl::Status MissingError(const SessionKey& key, const BackingStore* store) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    const auto found = endings_.find(key.hash);
    if (found == endings_.end()) {
      const bool is_shared = store != nullptr && store->is_shared();
      const char* why = store == nullptr ? "it was not opened on this server"
                        : is_shared      ? "the state store has no record of it"
                                         : "this server's state folder has no record of it";
      return WithReason(is_shared ? kReasonUnknownToStore : "",
                        absl::NotFoundError(DescribeSession(key.name) + " is unknown: " + why));
    }
    return found->second.reason == EndReason::kClosed ? SessionClosedError(key.name)
                                                      : SessionExpiredError(key.name);
  }

  void NoteChanged(ServedSession& session) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    if (session.changed || session.epoch == 0) return;
    session.changed = true;
    unsaved.insert(&session);
  }
  bool CanPark(ServedSession& session) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) {
    return !session.held && session.epoch != 0 && !session.changed && !unsaved.contains(&session);
  }

  Mutex mutex;
  // The shard owns these.
  absl::flat_hash_set<ServedSession*, Hash, Equal> sessions ABSL_GUARDED_BY(mutex);
  // The sessions that are newer than their records. One that is not `changed` is being written.
  absl::flat_hash_set<ServedSession*> unsaved ABSL_GUARDED_BY(mutex);
  // No session expires or is parked before this.
  TimePoint next_expiry ABSL_GUARDED_BY(mutex) = TimePoint::max();

 private:
  struct Ending {
    EndReason reason;
    uint32_t serial;
  };

  absl::flat_hash_map<uint64_t, Ending> endings_ ABSL_GUARDED_BY(mutex);
  std::deque<uint64_t> ending_order_ ABSL_GUARDED_BY(mutex);
  uint32_t ending_count_ ABSL_GUARDED_BY(mutex) = 0;
};

SessionTable::SessionTable(const SessionLimits& limits, ClockFunction clock)
    : limits_(limits),
      clock_(std::move(clock)),
      shards_(1 << kShardBits),
      last_number_(RandomFirstNumber()) {}

SessionTable::~SessionTable() {
  for (const Shard& shard : shards_) {
    for (const ServedSession* session : shard.sessions) delete session;
  }
}

SessionTable::Shard& SessionTable::ShardOf(uint64_t hash) const {
  return shards_[hash >> (64 - kShardBits)];
}

// The caller must update the counts of sessions and bytes.
void SessionTable::SwapContents(ServedSession& session, SessionContents& contents) {
  if (session.owning_stream_id == 0 && contents.owning_stream_id == 0) {
    std::swap<SessionContents>(session, contents);
  } else {
    const MutexLock lock(streams_mutex_);
    if (const auto owned = by_stream_.find(session.owning_stream_id); owned != by_stream_.end()) {
      owned->second.erase(&session);
      if (owned->second.empty()) by_stream_.erase(owned);
    }
    std::swap<SessionContents>(session, contents);
    if (session.owning_stream_id != 0) by_stream_[session.owning_stream_id].insert(&session);
  }
  if (CannotBeParked(contents)) shares_.Add(session.owner, -1, -contents.format->bytes());
  if (CannotBeParked(session)) shares_.Add(session.owner, 1, session.format->bytes());
  if (contents.format != nullptr) contents.served->counters->sessions.Add(-1);
  session.is_placeholder = session.format == nullptr;
  if (session.is_placeholder) return;
  session.served->counters->sessions.Add(1);
  CopyForListings(session);
}

void SessionTable::Clear(Shard& shard, ServedSession& session)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.mutex) {
  if (!session.is_placeholder) {
    --session_count_;
    state_bytes_ -= session.format->bytes();
    SessionContents nothing = {.served = session.served};
    SwapContents(session, nothing);
  }
  shard.unsaved.erase(&session);
  session.epoch = session.durable_position = 0;
  session.changed = session.provisional = session.fenced = false;
}

void SessionTable::Remove(Shard& shard, ServedSession& session)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.mutex) {
  Clear(shard, session);
  shard.sessions.erase(&session);
  delete &session;
}

void SessionTable::Expire(Shard& shard, ServedSession& session)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.mutex) {
  if (store() != nullptr && session.epoch != 0) store()->WriteTombstone(session);
  shard.NoteEnding(session.hash, EndReason::kExpired);
  Remove(shard, session);
}

void SessionTable::Park(Shard& shard, ServedSession& session)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(shard.mutex) {
  pins_.Pin(session.served, session.last_used + session.idle_timeout);
  // Record the session as expired. That is the right error if the store later has no record of it.
  shard.NoteEnding(session.hash, EndReason::kExpired);
  ++parked_count_;
  Remove(shard, session);
}

absl::StatusOr<ServedSession*> SessionTable::Acquire(
    const SessionName& name, TimePoint now, absl::FunctionRef<SessionWaiter()> make_waiter,
    const std::shared_ptr<const ServedModel>& opening) {
  const SessionKey key = SessionKey::Of(name);
  Shard& shard = ShardOf(key.hash);
  const MutexLock lock(shard.mutex);
  if (const auto found = shard.sessions.find(key); found != shard.sessions.end()) {
    ServedSession& session = **found;
    if (session.held) {
      if (SessionWaiter waiter = make_waiter()) {
        if (!session.waiters) session.waiters = std::make_unique<std::list<SessionWaiter>>();
        session.waiters->push_back(std::move(waiter));
      }
      return nullptr;
    }
    if (!Shard::HasExpired(session, now)) {
      session.held = true;
      return &session;
    }
    Expire(shard, session);
  }
  if (opening) GRUVE_RETURN_IF_ERROR(CheckSessionId(name.id));
  if (!opening && !(store() && IsPossibleName(name))) return shard.MissingError(key, store());
  auto placeholder = std::make_unique<ServedSession>();
  placeholder->served = opening ? opening
                                : std::make_shared<const ServedModel>(ServedModel{
                                      .name = std::string(name.model), .counters = nullptr});
  placeholder->id = name.id;
  placeholder->owner = name.owner;
  placeholder->hash = key.hash;
  placeholder->last_used = now;
  placeholder->held = true;
  return *shard.sessions.insert(placeholder.release()).first;
}

absl::Status SessionTable::MissingError(const SessionName& name) const {
  const SessionKey key = SessionKey::Of(name);
  Shard& shard = ShardOf(key.hash);
  const MutexLock lock(shard.mutex);
  return shard.MissingError(key, store());
}

void SessionTable::Release(ServedSession& session, TimePoint now, bool used, Worker& worker) {
  if (SessionWaiter next = ReleaseToWaiter(session, now, used)) {
    worker.ScheduleGrouped([next = std::move(next), &session](Worker& own) { next(session, own); },
                           session.owner);
  }
}

SessionWaiter SessionTable::ReleaseToWaiter(ServedSession& session, TimePoint now, bool used) {
  Shard& shard = ShardOf(session.hash);
  const MutexLock lock(shard.mutex);
  if (session.fenced) Clear(shard, session);
  if (!session.is_placeholder) {
    CopyForListings(session);
    if (used) {
      session.last_used = now;
      shard.NoteChanged(session);
    }
  }
  if (session.waiters) {
    SessionWaiter next = std::move(session.waiters->front());
    session.waiters->pop_front();
    if (session.waiters->empty()) session.waiters.reset();
    return next;
  }
  if (session.is_placeholder) {
    Remove(shard, session);
  } else {
    session.held = false;
    shard.next_expiry = std::min(shard.next_expiry, session.last_used + MaxTimeInMemory(session));
  }
  return nullptr;
}

TimePoint SessionTable::NoteStep(ServedSession& session, TimePoint now) {
  constexpr std::chrono::seconds kMaxPause(10);
  if (session.live_since > now || now - session.last_used > kMaxPause) session.live_since = now;
  return session.live_since;
}

bool SessionTable::CannotBeParked(const SessionContents& contents) const {
  return contents.format != nullptr && (store() == nullptr || contents.owning_stream_id != 0);
}

absl::Status SessionTable::Fill(ServedSession& session, SessionContents contents) {
  if (CannotBeParked(contents)) {
    const bool is_counted = CannotBeParked(session);
    GRUVE_RETURN_IF_ERROR(
        shares_.Check(session.owner, is_counted ? 0 : 1,
                      contents.format->bytes() - (is_counted ? session.format->bytes() : 0)));
  }
  GRUVE_RETURN_IF_ERROR(
      Reserve(session.is_placeholder ? 1 : 0,
              contents.format->bytes() - (session.is_placeholder ? 0 : session.format->bytes()),
              store() && contents.owning_stream_id == 0));
  const MutexLock lock(ShardOf(session.hash).mutex);
  SwapContents(session, contents);
  return absl::OkStatus();
}

void SessionTable::ResetToPlaceholder(ServedSession& session, std::optional<EndReason> reason) {
  Shard& shard = ShardOf(session.hash);
  const MutexLock lock(shard.mutex);
  Clear(shard, session);
  if (reason) shard.NoteEnding(session.hash, *reason);
}

absl::Status SessionTable::ChangeFormat(ServedSession& session,
                                        const std::shared_ptr<const StateFormat>& format) {
  const int64_t growth = format->bytes() - session.format->bytes();
  if (CannotBeParked(session)) GRUVE_RETURN_IF_ERROR(shares_.Check(session.owner, 0, growth));
  GRUVE_RETURN_IF_ERROR(Reserve(0, growth, session.epoch != 0));
  if (CannotBeParked(session)) shares_.Add(session.owner, 0, growth);
  UpdateContents(session, [&] { session.format = format; });
  return absl::OkStatus();
}

void SessionTable::UpdateContents(const ServedSession& session,
                                  absl::FunctionRef<void()> update) const {
  if (session.epoch == 0) return update();
  const MutexLock lock(ShardOf(session.hash).mutex);
  update();
}

void SessionTable::BeginChange(ServedSession& session) {
  const MutexLock lock(ShardOf(session.hash).mutex);
  session.provisional = true;
}

void SessionTable::EndChange(ServedSession& session, uint64_t epoch, TimePoint last_used) {
  Shard& shard = ShardOf(session.hash);
  const MutexLock lock(shard.mutex);
  shard.unsaved.erase(&session);
  session.changed = session.provisional = session.fenced = false;
  session.epoch = epoch;
  session.durable_position = epoch == 0 ? 0 : session.position;
  session.last_used = last_used;
}

void SessionTable::UndoChange(ServedSession& session, std::optional<SessionContents> before) {
  Shard& shard = ShardOf(session.hash);
  const MutexLock lock(shard.mutex);
  if ((before && before->format == nullptr) || session.is_placeholder) return Clear(shard, session);
  if (before) {
    state_bytes_ += before->format->bytes() - session.format->bytes();
    SwapContents(session, *before);
  }
  session.provisional = false;
  // The undone change may have reached the store, so the record must be written again.
  shard.NoteChanged(session);
}

void SessionTable::NoteUnsaved(ServedSession& session) {
  Shard& shard = ShardOf(session.hash);
  const MutexLock lock(shard.mutex);
  shard.NoteChanged(session);
}

std::vector<SessionTable::Unsaved> SessionTable::ListUnsaved() const {
  std::vector<Unsaved> list;
  for (Shard& shard : shards_) {
    const MutexLock lock(shard.mutex);
    for (ServedSession* each : shard.unsaved) list.push_back({each->epoch, each->hash, each});
  }
  return list;
}

int64_t SessionTable::CountUnsaved() const {
  int64_t count = 0;
  for (Shard& shard : shards_) {
    const MutexLock lock(shard.mutex);
    count += std::ssize(shard.unsaved);
  }
  return count;
}

bool SessionTable::BeginSave(Unsaved& unsaved, absl::FunctionRef<void(const ServedSession&)> copy) {
  Shard& shard = ShardOf(unsaved.hash);
  const MutexLock lock(shard.mutex);
  if (!shard.unsaved.contains(unsaved.session)) return false;
  ServedSession& session = *unsaved.session;
  if (session.provisional || session.fenced) return false;
  session.changed = false;
  unsaved.epoch = session.epoch;
  unsaved.position = session.position;
  copy(session);
  return true;
}

void SessionTable::EndSave(const Unsaved& unsaved, SaveResult result) {
  Shard& shard = ShardOf(unsaved.hash);
  const MutexLock lock(shard.mutex);
  const auto found = shard.unsaved.find(unsaved.session);
  if (found == shard.unsaved.end() || unsaved.session->epoch != unsaved.epoch) return;
  ServedSession& session = *unsaved.session;
  if (result == SaveResult::kFailed) {
    session.changed = true;
  } else if (result == SaveResult::kSaved) {
    session.durable_position = unsaved.position;
    if (!session.changed) shard.unsaved.erase(found);
  } else {
    session.fenced = true;
    if (!session.held) Remove(shard, session);
  }
}

std::vector<SessionSummary> SessionTable::SessionsOfStream(uint64_t stream_id) const {
  std::vector<SessionSummary> names;
  const MutexLock lock(streams_mutex_);
  if (const auto owned = by_stream_.find(stream_id); owned != by_stream_.end()) {
    for (const ServedSession* session : owned->second) {
      names.push_back({.model = session->served->name, .id = session->id, .owner = session->owner});
    }
  }
  return names;
}

// Pages are in order of hash, which opening and closing other sessions does not disturb.
SessionTable::Page SessionTable::List(std::optional<Owner> owner, std::string_view model,
                                      uint64_t cursor, size_t page_size) const {
  const TimePoint now = Now();
  const bool has_store = store() != nullptr;
  Page page;
  for (uint64_t index = cursor >> (64 - kShardBits); index < 1 << kShardBits; ++index) {
    Shard& shard = shards_[index];
    const MutexLock lock(shard.mutex);
    std::vector<const ServedSession*> chosen;
    for (const ServedSession* session : shard.sessions) {
      if (session->hash >= cursor && session->owner == owner.value_or(session->owner) &&
          !session->is_placeholder && (!has_store || session->owning_stream_id != 0) &&
          !Shard::HasExpired(*session, now) && (model.empty() || session->served->name == model)) {
        chosen.push_back(session);
      }
    }
    std::ranges::sort(chosen, {}, &ServedSession::hash);
    for (const ServedSession* session : chosen) {
      if (page.sessions.size() == page_size) {
        page.next_cursor = session->hash;
        return page;
      }
      page.sessions.push_back(ListedSummary(*session, now));
    }
  }
  return page;
}

void SessionTable::UpdateSummary(SessionSummary& summary, uint64_t epoch) const {
  const SessionKey key = SessionKey::Of(summary.name());
  Shard& shard = ShardOf(key.hash);
  const MutexLock lock(shard.mutex);
  const auto found = shard.sessions.find(key);
  if (found == shard.sessions.end() || (*found)->is_placeholder || (*found)->epoch != epoch) return;
  summary = ListedSummary(**found, Now());
  summary.durable_position = (*found)->durable_position;
}

bool SessionTable::IsOverLimits() const {
  return session_count_ > limits_.max_sessions || state_bytes_ > limits_.max_state_bytes;
}

absl::Status SessionTable::Reserve(int64_t sessions, int64_t bytes, bool is_stored) {
  // A session can be parked only once it is saved. Until then, stored sessions may exceed the
  // limits by an eighth, or by these amounts if that is more.
  constexpr int64_t kMinSpareSessions = 4096;
  constexpr int64_t kMinSpareBytes = StateFormat::kMaxBytes;
  session_count_ += sessions;
  state_bytes_ += bytes;
  if ((sessions <= 0 && bytes <= 0) || !IsOverLimits()) return absl::OkStatus();
  if (store() != nullptr) {
    ParkSomeExcess();
    if (IsOverLimits()) store()->RequestCheckpoint();
  }
  const auto is_over = [&](int64_t amount, int64_t limit, int64_t min_spare) {
    return amount > limit + (is_stored ? std::max(limit / 8, min_spare) : 0);
  };
  const bool too_many =
      sessions > 0 && is_over(session_count_, limits_.max_sessions, kMinSpareSessions);
  const bool too_large =
      bytes > 0 && is_over(state_bytes_, limits_.max_state_bytes, kMinSpareBytes);
  if (!too_many && !too_large) return absl::OkStatus();
  session_count_ -= sessions;
  state_bytes_ -= bytes;
  if (too_many) {
    return TooLarge("the server is at its limit of ", limits_.max_sessions, " sessions");
  }
  return TooLarge("the server is at its limit of ", limits_.max_state_bytes, " bytes of state");
}

// Parks the idlest sixteenth of each shard in turn, which amortises the scan of the shard.
void SessionTable::ParkSomeExcess() {
  // This can run on a worker, so the time that it takes is bounded.
  constexpr size_t kMaxScanned = 1 << 14;
  size_t scanned = 0;
  for (int turn = 0; turn < 1 << kShardBits && scanned < kMaxScanned && IsOverLimits(); ++turn) {
    Shard& shard = shards_[next_to_park_++ % (1 << kShardBits)];
    const MutexLock lock(shard.mutex);
    scanned += shard.sessions.size();
    if (shard.unsaved.size() == shard.sessions.size()) continue;
    std::vector<ServedSession*> idle;
    for (ServedSession* session : shard.sessions) {
      if (shard.CanPark(*session)) idle.push_back(session);
    }
    const size_t count = std::min(idle.size(), shard.sessions.size() / 16 + 1);
    std::ranges::nth_element(idle, idle.begin() + count, {}, &ServedSession::last_used);
    for (ServedSession* session : std::span(idle).first(count)) Park(shard, *session);
  }
}

void SessionTable::ParkDownToLimits() {
  for (int64_t before = -1; IsOverLimits() && before != parked_count_;) {
    before = parked_count_;
    ParkSomeExcess();
  }
}

std::chrono::nanoseconds SessionTable::MaxTimeInMemory(const ServedSession& session) const {
  if (session.epoch == 0) return session.idle_timeout;
  // A copy in memory must not outlive the tombstone that would show it to be stale.
  const auto longest =
      std::min<std::chrono::nanoseconds>(session.idle_timeout, kMaxTombstoneLifetime);
  return limits_.park_after.count() > 0 ? std::min(longest, limits_.park_after) : longest;
}

void SessionTable::Sweep() {
  const TimePoint now = Now();
  for (Shard& shard : shards_) {
    const MutexLock lock(shard.mutex);
    if (now <= shard.next_expiry) continue;
    shard.next_expiry = TimePoint::max();
    for (auto next = shard.sessions.begin(); next != shard.sessions.end();) {
      ServedSession& session = **next++;
      if (session.held) continue;
      const TimePoint leaves_at = session.last_used + MaxTimeInMemory(session);
      if (Shard::HasExpired(session, now)) {
        Expire(shard, session);
      } else if (now > leaves_at && shard.CanPark(session)) {
        Park(shard, session);
      } else {
        shard.next_expiry = std::min(shard.next_expiry, leaves_at);
      }
    }
  }
  pins_.DropExpired(now);
}

}  // namespace gruve
