// A limit that owners share, so that one of them cannot lock the others out.

#ifndef GRUVE_ACCESS_SHARED_LIMIT_H_
#define GRUVE_ACCESS_SHARED_LIMIT_H_

#include <atomic>
#include <cstdint>
#include <string_view>
#include <unordered_map>

#include "absl/status/status.h"
#include "gruve/access/identity.h"
#include "gruve/base/mutex.h"

namespace gruve {

// An owner may hold up to three times what it leaves free. So one owner can take three quarters of
// a limit, and its share shrinks as others come. This needs no list of the owners, which client
// certificates do not give.
inline bool IsWithinShare(int64_t held, int64_t free) { return held <= 3 * free; }

// Returns RESOURCE_EXHAUSTED. `what` is such as "the server's limit of 100 sessions".
absl::Status OverShareError(std::string_view what);

// Returns the OVERLOADED error of a limit that is full, or of which the caller has its share.
// `what` is such as "100 connections".
absl::Status BusyLimitError(bool is_full, std::string_view what);

// Counts what each owner holds, and the total. Thread-safe.
class SharedLimit {
 public:
  using Usage = std::atomic<int64_t>;

  explicit SharedLimit(int64_t limit) : limit_(limit) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }
  // A server's only owner may take the whole limit.
  void set_has_several_owners(bool has_several) { has_several_owners_ = has_several; }
  bool has_several_owners() const { return has_several_owners_; }
  int64_t most_for_one_owner() const { return has_several_owners_ ? limit_ * 3 / 4 : limit_; }

  // The result lasts as long as this object.
  Usage& UsageOf(Owner owner);
  // Adds `amount`, which may be negative, whatever the limit.
  void Add(Usage& usage, int64_t amount) {
    usage += amount;
    used_ += amount;
  }
  // Returns whether an owner is within its share with `more`, if `kept` is not available to it.
  bool IsWithinShare(const Usage& usage, int64_t more = 0, int64_t kept = 0) const {
    return !has_several_owners_ || gruve::IsWithinShare(usage + more, limit_ - kept - used_ - more);
  }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<bool> has_several_owners_ = false;
  // Owner 0 is apart from the map, so that a server without credentials takes no lock.
  Usage unidentified_ = 0;
  Mutex mutex_;
  std::unordered_map<Owner, Usage> by_owner_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_ACCESS_SHARED_LIMIT_H_
