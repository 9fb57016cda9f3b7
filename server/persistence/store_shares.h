// Keeps one owner's sessions from filling the state store.

#ifndef GRUVE_PERSISTENCE_STORE_SHARES_H_
#define GRUVE_PERSISTENCE_STORE_SHARES_H_

#include <chrono>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "gruve/access/identity.h"
#include "gruve/store/state_store.h"

namespace gruve {

// A store counts an owner's records but does not add up their sizes. So what an owner holds is
// estimated from that count, and the mean size of the sessions that it has opened on this server.
// The tombstones that this server has written for it count too, until they expire. Not thread-safe.
class StoreShares {
 public:
  // Makes the next Admit ask the store again. `records` is the number that all owners have.
  void Refresh(int64_t records, std::chrono::steady_clock::time_point now);
  void CountTombstone(const StoreOperation& write, std::chrono::steady_clock::time_point now);
  // Counts a new session, or returns false if its owner is at its share.
  absl::StatusOr<bool> Admit(StateStore& store, Owner owner, int64_t state_bytes);

 private:
  struct Account {
    int64_t opened = 0;
    int64_t opened_bytes = 0;
    // Refresh resets these two. `records` is empty until they are counted.
    int64_t admitted = 0;
    std::optional<int64_t> records;
    int64_t tombstone_bytes = 0;
    // Those bytes, by the minute in which they expire.
    std::map<std::chrono::steady_clock::time_point, int64_t> expiring;
  };

  bool HasRoomFor(int64_t held_bytes) const;

  absl::flat_hash_map<Owner, Account> accounts_;
  std::optional<StateStore::Space> space_;
  int64_t records_ = 0;
  // What has been admitted since `space_` was measured.
  int64_t admitted_bytes_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_PERSISTENCE_STORE_SHARES_H_
