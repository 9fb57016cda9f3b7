#include "gruve/serving/byte_budget.h"

#include <algorithm>
#include <fstream>

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve {

namespace {

int64_t DefaultQueuedBytes() {
  constexpr int64_t kMaxBytes = int64_t{2} << 30;
  // Without a limit, cgroup v2 says "max", which does not parse, and v1 gives a huge number.
  int64_t memory = 0;
  if (!(std::ifstream("/sys/fs/cgroup/memory.max") >> memory)) {
    std::ifstream("/sys/fs/cgroup/memory/memory.limit_in_bytes") >> memory;
  }
  return memory > 0 ? std::min(memory / 4, kMaxBytes) : kMaxBytes;
}

}  // namespace

ByteBudget::ByteBudget(int64_t limit, std::function<void()> on_full)
    : limit_(limit > 0 ? limit : DefaultQueuedBytes()), on_full_(std::move(on_full)) {}

absl::Status Reservation::Admit(int64_t request_bytes) {
  // Keep the last eighth of the budget for replies, and for small requests such as a close. A
  // request that is itself over an eighth may use the whole budget.
  constexpr int64_t kSmallBytes = 4 << 10;
  const int64_t bytes = request_bytes + kBytesPerCall;
  const int64_t limit = budget_.limit_;
  const bool leaves_headroom = request_bytes > kSmallBytes && bytes < limit / 8;
  return AddWithin(bytes, leaves_headroom ? limit - limit / 8 : limit);
}

void Reservation::ReplaceWithReply(int64_t reply_bytes) {
  const int64_t bytes = reply_bytes + kBytesPerCall;
  budget_.used_ += bytes - bytes_;
  bytes_ = bytes;
}

absl::Status Reservation::AddWithin(int64_t bytes, int64_t limit) {
  if (bytes_ + bytes > budget_.limit_) {
    return TooLarge("the request and its reply take at least ", bytes_ + bytes,
                    " bytes, above the server's limit of ", budget_.limit_, " queued bytes");
  }
  if ((budget_.used_ += bytes) > limit) {
    budget_.used_ -= bytes;
    budget_.on_full_();
    return WithReason(kReasonOverloaded,
                      TooLarge("the server is at its limit of ", budget_.limit_,
                               " bytes of requests and replies under way; try again"));
  }
  bytes_ += bytes;
  return absl::OkStatus();
}

}  // namespace gruve
