// Limits the memory that requests and replies take while they are under way.

#ifndef GRUVE_SERVING_BYTE_BUDGET_H_
#define GRUVE_SERVING_BYTE_BUDGET_H_

#include <atomic>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"

namespace gruve {

// Counts the bytes of all reservations. Thread-safe.
class ByteBudget {
 public:
  // A `limit` of 0 means a quarter of the container's memory limit, and at most 2 GiB. `on_full` is
  // called at each refusal.
  ByteBudget(int64_t limit, std::function<void()> on_full);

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
  // The overhead of a request, so that even an empty one counts.
  static constexpr int64_t kBytesPerCall = 1024;

  explicit Reservation(ByteBudget& budget) : budget_(budget) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { budget_.used_ -= bytes_; }

  // Reserves the request itself. Call it first.
  absl::Status Admit(int64_t request_bytes);
  absl::Status Add(int64_t bytes) { return AddWithin(bytes, budget_.limit_); }
  // Resizes the reservation to the reply, once the request has been freed. It cannot fail.
  void ReplaceWithReply(int64_t reply_bytes);
  int64_t bytes() const { return bytes_; }

 private:
  absl::Status AddWithin(int64_t bytes, int64_t limit);

  ByteBudget& budget_;
  int64_t bytes_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_BYTE_BUDGET_H_
