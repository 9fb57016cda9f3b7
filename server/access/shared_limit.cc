#include "gruve/access/shared_limit.h"

#include "gruve/tensor/status.h"

namespace gruve {

absl::Status OverShareError(std::string_view what) {
  return TooLarge("the caller is at its share of ", Piece(what));
}

SharedLimit::Usage& SharedLimit::UsageOf(Owner owner) {
  if (owner == 0) return unidentified_;
  const MutexLock lock(mutex_);
  return by_owner_[owner];
}

}  // namespace gruve
