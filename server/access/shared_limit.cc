#include "gruve/access/shared_limit.h"

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::Status OverShareError(std::string_view what) {
  return TooLarge("the caller is at its share of ", Piece(what));
}

absl::Status BusyLimitError(bool is_full, std::string_view what) {
  const std::string limit = absl::StrCat("limit of ", Piece(what), "; try again");
  return WithReason(kReasonOverloaded, is_full ? TooLarge("the server is at its ", limit)
                                               : OverShareError("the server's " + limit));
}

SharedLimit::Usage& SharedLimit::UsageOf(Owner owner) {
  if (owner == 0) return unidentified_;
  const MutexLock lock(mutex_);
  return by_owner_[owner];
}

}  // namespace gruve
