#include "gruve/serving/byte_budget.h"

#include "gruve/tensor/status.h"

namespace gruve {

absl::Status Reservation::Admit(int64_t request_bytes) {
  // Keep the last eighth of the budget for replies, and for small requests such as a close. A
  // request that is itself over an eighth may use the whole budget.
  constexpr int64_t kSmallBytes = 4 << 10;
  const int64_t bytes = request_bytes + kBytesPerCall;
  const int64_t eighth = budget_.limit() / 8;
  return AddAndKeep(bytes, request_bytes > kSmallBytes && bytes < eighth ? eighth : 0);
}

void Reservation::ReplaceWithReply(int64_t reply_bytes) {
  const int64_t bytes = reply_bytes + kBytesPerCall;
  budget_.Add(usage_, bytes - bytes_);
  bytes_ = bytes;
}

absl::Status Reservation::AddAndKeep(int64_t bytes, int64_t kept) {
  if (const int64_t most = budget_.most_for_one_owner(); bytes_ + bytes > most) {
    return TooLarge("the request and its reply take at least ", bytes_ + bytes,
                    " bytes, above the server's limit of ", most, " queued bytes",
                    budget_.has_several_owners() ? " for one owner" : "");
  }
  budget_.Add(usage_, bytes);
  const bool is_full = budget_.used() > budget_.limit() - kept;
  if (!is_full && budget_.IsWithinShare(usage_, 0, kept)) {
    bytes_ += bytes;
    return absl::OkStatus();
  }
  budget_.Add(usage_, -bytes);
  budget_.on_full_();
  return BusyLimitError(is_full,
                        absl::StrCat(budget_.limit(), " bytes of requests and replies under way"));
}

}  // namespace gruve
