#ifndef GRUVE_SESSION_SESSION_SHARD_H_
#define GRUVE_SESSION_SESSION_SHARD_H_

#include <deque>
#include <mutex>
#include <string_view>

#include "gruve/base/error_reasons.h"
#include "gruve/session/keeper.h"
#include "gruve/session/session_table.h"
#include "gruve/tensor/status.h"

namespace gruve {

struct SessionKey {
  SessionName name;
  uint64_t hash;

  static SessionKey Of(const SessionName& name) {
    return {name, absl::HashOf(name.owner, Piece(name.model), Piece(name.id))};
  }
};

// The sessions whose hashes start alike, and how the latest of them ended. All of it is guarded by
// `mutex`.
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

  void NoteEnding(uint64_t hash, Ending ending) {
    // With all shards, about the last million.
    constexpr size_t kEndingsKept = 4096;
    endings_[hash] = {ending, ++ending_count_};
    ending_order_.push_back(hash);
    if (ending_order_.size() <= kEndingsKept) return;
    // The id may have ended again since.
    const auto oldest = endings_.find(ending_order_.front());
    if (oldest != endings_.end() && ending_count_ - oldest->second.serial >= kEndingsKept) {
      endings_.erase(oldest);
    }
    ending_order_.pop_front();
  }

  // Why there is no session of that name. `keeper` is null without a store.
  absl::Status MissingError(const SessionKey& key, const Keeper* keeper) const {
    const auto found = endings_.find(key.hash);
    if (found == endings_.end()) {
      const bool is_shared = keeper != nullptr && keeper->is_shared();
      const char* why = keeper == nullptr ? "it was not opened on this server"
                        : is_shared       ? "the state store has no record of it"
                                          : "this server's state folder has no record of it";
      return WithReason(is_shared ? kReasonUnknownToStore : "",
                        absl::NotFoundError(DescribeSession(key.name) + " is unknown: " + why));
    }
    return found->second.ending == Ending::kClosed ? SessionClosedError(key.name)
                                                   : SessionExpiredError(key.name);
  }

  void NoteChanged(ServedSession& session) {
    if (session.changed || session.epoch == 0) return;
    session.changed = true;
    unsaved.insert(&session);
  }
  bool CanPark(ServedSession& session) const {
    return !session.held && session.epoch != 0 && !session.changed && !unsaved.contains(&session);
  }

  std::mutex mutex;
  // Owned.
  absl::flat_hash_set<ServedSession*, Hash, Equal> sessions;
  // Those whose records are behind them. One that is not `changed` is being written.
  absl::flat_hash_set<ServedSession*> unsaved;
  // No session expires or is parked before this.
  TimePoint next_expiry = TimePoint::max();

 private:
  struct Tombstone {
    Ending ending;
    uint32_t serial;
  };

  absl::flat_hash_map<uint64_t, Tombstone> endings_;
  std::deque<uint64_t> ending_order_;
  uint32_t ending_count_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_SHARD_H_
