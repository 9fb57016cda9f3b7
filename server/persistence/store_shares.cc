#include "gruve/persistence/store_shares.h"

#include <algorithm>

#include "gruve/access/shared_limit.h"
#include "gruve/persistence/store_key.h"
#include "gruve/tensor/status.h"

namespace gruve {

void StoreShares::Refresh(int64_t records, std::chrono::steady_clock::time_point now) {
  records_ = records;
  space_.reset();
  admitted_bytes_ = 0;
  for (auto& [owner, account] : accounts_) {
    account.admitted = 0;
    account.records.reset();
    auto& expiring = account.expiring;
    for (; !expiring.empty() && expiring.begin()->first <= now; expiring.erase(expiring.begin())) {
      account.tombstone_bytes -= expiring.begin()->second;
    }
  }
}

void StoreShares::CountTombstone(const StoreOperation& write,
                                 std::chrono::steady_clock::time_point now) {
  constexpr int64_t kBytesBesideKey = 250;
  SessionSummary session;
  ReadStoreKey(write.key, session);
  Account& account = accounts_[session.owner];
  const int64_t bytes = std::ssize(write.key) + kBytesBesideKey;
  account.tombstone_bytes += bytes;
  account.expiring[std::chrono::ceil<std::chrono::minutes>(now + write.lifetime)] += bytes;
}

bool StoreShares::HasRoomFor(int64_t held_bytes) const {
  // A record is small until its session's first step, so the store may not show it all yet.
  const int64_t still_to_come = std::max(admitted_bytes_, held_bytes - space_->used);
  return IsWithinShare(held_bytes, space_->free - still_to_come);
}

absl::StatusOr<bool> StoreShares::Admit(StateStore& store, Owner owner, int64_t state_bytes) {
  // The header, the key and the store's own overhead. The last step can add as much as the state.
  constexpr int64_t kBytesBesideState = 600;
  if (!space_) {
    GRUVE_ASSIGN_OR_RETURN(space_, store.MeasureSpace());
  }
  Account& account = accounts_[owner];
  const int64_t bytes = 2 * state_bytes + kBytesBesideState;
  const int64_t mean = account.opened == 0 ? bytes : account.opened_bytes / account.opened;
  const int64_t beside_records = account.tombstone_bytes + bytes;
  // Counting can be slow, and is needless if the owner would have room even with every record.
  if (!account.records && !HasRoomFor(records_ * mean + beside_records)) {
    GRUVE_ASSIGN_OR_RETURN(account.records, store.CountRecords(StoreKeyPrefix(owner, "")));
    // Those that were admitted lately may not be in the store yet.
    *account.records += account.admitted;
  }
  if (account.records && !HasRoomFor(*account.records * mean + beside_records)) return false;
  if (account.records) ++*account.records;
  ++account.admitted;
  ++account.opened;
  account.opened_bytes += bytes;
  ++records_;
  admitted_bytes_ += bytes;
  return true;
}

}  // namespace gruve
