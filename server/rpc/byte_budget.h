#ifndef GRUVE_RPC_BYTE_BUDGET_H_
#define GRUVE_RPC_BYTE_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace gruve {

// A quarter of the container's memory limit, and at most 2 GiB.
int64_t DefaultQueuedBytes();

// The bytes of requests and replies under way. Thread-safe.
class ByteBudget {
 public:
  // `on_full` is called at each refusal.
  ByteBudget(int64_t limit, std::function<void()> on_full)
      : limit_(limit), on_full_(std::move(on_full)) {}

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

 private:
  friend class Reservation;

  const int64_t limit_;
  const std::function<void()> on_full_;
  std::atomic<int64_t> used_ = 0;
};

// One request's share of a budget, given back when this is destroyed.
class Reservation {
 public:
  // What a request takes apart from its message, so that even an empty one counts.
  static constexpr int64_t kBytesOfACall = 1024;

  explicit Reservation(ByteBudget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { budget_.used_ -= bytes_; }

  // For the request itself, first.
  absl::Status Admit(int64_t request_bytes);
  absl::Status Add(int64_t bytes) { return AddWithin(bytes, budget_.limit_); }
  // Once the request has been freed, and the reply is what is held. It cannot be refused.
  void Settle(int64_t reply_bytes);
  int64_t bytes() const { return bytes_; }

 private:
  absl::Status AddWithin(int64_t bytes, int64_t limit);

  ByteBudget& budget_;
  int64_t bytes_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_RPC_BYTE_BUDGET_H_
