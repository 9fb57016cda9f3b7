// Limits the memory that requests and replies take while they are under way.

#ifndef GRUVE_SERVING_BYTE_BUDGET_H_
#define GRUVE_SERVING_BYTE_BUDGET_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "gruve/access/shared_limit.h"

namespace gruve {

// Counts the bytes of all reservations. Thread-safe.
class ByteBudget : public SharedLimit {
 public:
  // `on_full` is called at each refusal.
  ByteBudget(int64_t limit, std::function<void()> on_full)
      : SharedLimit(limit), on_full_(std::move(on_full)) {}

 private:
  friend class Reservation;

  const std::function<void()> on_full_;
};

// One owner's part of a budget.
struct ByteAccount {
  ByteBudget* budget;
  SharedLimit::Usage* usage;
};

// One request's part of a budget, given back when this is destroyed.
class Reservation {
 public:
  // The overhead of a request, so that even an empty one counts.
  static constexpr int64_t kBytesPerCall = 1024;

  explicit Reservation(ByteAccount account) : budget_(*account.budget), usage_(*account.usage) {}
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation() { budget_.Add(usage_, -bytes_); }

  // Reserves the request itself. Call it first.
  absl::Status Admit(int64_t request_bytes);
  absl::Status Add(int64_t bytes) { return AddAndKeep(bytes, /*kept=*/0); }
  // Resizes the reservation to the reply, once the request has been freed. It cannot fail.
  void ReplaceWithReply(int64_t reply_bytes);
  int64_t bytes() const { return bytes_; }

 private:
  // Fails unless `kept` bytes of the budget stay free.
  absl::Status AddAndKeep(int64_t bytes, int64_t kept);

  ByteBudget& budget_;
  SharedLimit::Usage& usage_;
  int64_t bytes_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_BYTE_BUDGET_H_
