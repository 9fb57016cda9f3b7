// Keeps the calls of each connection in the order in which they began, although their requests
// finish arriving in any order and on any thread.

#ifndef GRUVE_RPC_CALL_ORDER_H_
#define GRUVE_RPC_CALL_ORDER_H_

#include <chrono>
#include <cstdint>
#include <optional>

#include "gruve/rpc/call.h"

namespace gruve {

// A call's place in its connection's queue. A call holds up the turns of the later ones until its
// ticket is given up, by exactly one of Withdraw, Lose and TakeTurn. Thread-safe.
class CallTicket {
 public:
  using Clock = std::chrono::steady_clock;

  // Joins the end of the queue. `connection` is only a key.
  CallTicket(const void* connection, bool is_first);

  // Whether it is the connection's first call. Those that begin before it gives up its ticket may
  // have waited for the connection with it, and so have no known order.
  bool is_first() const { return is_first_; }
  Clock::time_point began_at() const { return began_at_; }
  // When the first call that is waiting for this one began to wait, if any is.
  std::optional<Clock::time_point> HoldsUpSince() const;

  // For a call whose order does not matter.
  void Withdraw() const;
  // For a call that ends without its request being known. It may have been a step of any sequence
  // of `owner`, so the steps that have begun behind it by now are told so with their turns.
  void Lose(uint64_t owner) const;
  // See Call::TakeTurn.
  void TakeTurn(uint64_t owner, Turn turn, Worker& worker) const;

 private:
  const void* connection_;
  bool is_first_;
  uint64_t number_ = 0;
  Clock::time_point began_at_;
};

}  // namespace gruve

#endif  // GRUVE_RPC_CALL_ORDER_H_
