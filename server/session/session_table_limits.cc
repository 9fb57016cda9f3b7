// How sessions leave the table's memory, and what it refuses to take.

#include <algorithm>

#include "gruve/session/keeper.h"
#include "gruve/session/session_shard.h"
#include "gruve/session/session_table.h"

namespace gruve {

bool SessionTable::IsOverLimits() const {
  return session_count_ > limits_.max_sessions || state_bytes_ > limits_.max_state_bytes;
}

absl::Status SessionTable::Reserve(int64_t sessions, int64_t bytes, bool is_stored) {
  // A session can be parked only once it is saved, so stored ones may be this far over until then.
  constexpr int64_t kLeastSpareSessions = 4096;
  constexpr int64_t kLeastSpareBytes = StateFormat::kMaxBytes;
  session_count_ += sessions;
  state_bytes_ += bytes;
  if ((sessions <= 0 && bytes <= 0) || !IsOverLimits()) return absl::OkStatus();
  if (Keeper* const store = keeper()) {
    ParkExcess();
    if (IsOverLimits()) store->HastenCheckpoint();
  }
  const auto is_over = [&](int64_t amount, int64_t limit, int64_t least_spare) {
    return amount > limit + (is_stored ? std::max(limit / 8, least_spare) : 0);
  };
  const bool too_many =
      sessions > 0 && is_over(session_count_, limits_.max_sessions, kLeastSpareSessions);
  const bool too_large =
      bytes > 0 && is_over(state_bytes_, limits_.max_state_bytes, kLeastSpareBytes);
  if (!too_many && !too_large) return absl::OkStatus();
  session_count_ -= sessions;
  state_bytes_ -= bytes;
  if (too_many) {
    return TooLarge("the server is at its limit of ", limits_.max_sessions, " sessions");
  }
  return TooLarge("the server is at its limit of ", limits_.max_state_bytes, " bytes of state");
}

// Each shard in turn gives up its idlest sixteenth, which pays for the look at all of it.
void SessionTable::ParkExcess() {
  // A worker may be waiting.
  constexpr size_t kMaxLookedAt = 1 << 14;
  size_t looked_at = 0;
  for (int turn = 0; turn < 1 << kShardBits && looked_at < kMaxLookedAt && IsOverLimits(); ++turn) {
    Shard& shard = shards_[next_to_park_++ % (1 << kShardBits)];
    const std::lock_guard lock(shard.mutex);
    looked_at += shard.sessions.size();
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

std::chrono::nanoseconds SessionTable::StayOf(const ServedSession& session) const {
  if (session.epoch == 0) return session.idle_timeout;
  // No copy may outlast the tombstone that would show it to be stale.
  const auto stay = std::min<std::chrono::nanoseconds>(session.idle_timeout, kMaxTombstone);
  return limits_.park_after.count() > 0 ? std::min(stay, limits_.park_after) : stay;
}

void SessionTable::Expire(Shard& shard, ServedSession& session) {
  if (Keeper* const store = keeper(); store != nullptr && session.epoch != 0) {
    store->Bury(session);
  }
  shard.NoteEnding(session.hash, Ending::kExpired);
  Remove(shard, session);
}

void SessionTable::Park(Shard& shard, ServedSession& session) {
  pins_.Pin(session.served, session.last_used + session.idle_timeout);
  // That is what will have happened, if the store is found not to have it.
  shard.NoteEnding(session.hash, Ending::kExpired);
  ++parked_count_;
  Remove(shard, session);
}

void SessionTable::Sweep() {
  const TimePoint now = Now();
  for (int index = 0; index < 1 << kShardBits; ++index) {
    Shard& shard = shards_[index];
    const std::lock_guard lock(shard.mutex);
    if (now <= shard.next_expiry) continue;
    shard.next_expiry = TimePoint::max();
    for (auto next = shard.sessions.begin(); next != shard.sessions.end();) {
      ServedSession& session = **next++;
      if (session.held) continue;
      const TimePoint leaves_at = session.last_used + StayOf(session);
      if (Shard::HasExpired(session, now)) {
        Expire(shard, session);
      } else if (now > leaves_at && shard.CanPark(session)) {
        Park(shard, session);
      } else {
        shard.next_expiry = std::min(shard.next_expiry, leaves_at);
      }
    }
  }
  pins_.DropPast(now);
}

}  // namespace gruve
