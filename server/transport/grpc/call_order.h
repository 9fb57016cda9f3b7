// Keeps the calls of each connection in the order in which they began, although their requests
// finish arriving in any order and on any thread.

#ifndef GRUVE_TRANSPORT_GRPC_CALL_ORDER_H_
#define GRUVE_TRANSPORT_GRPC_CALL_ORDER_H_

#include <cstdint>
#include <optional>

#include "gruve/api/common/call.h"

struct grpc_call;

namespace gruve {

// A call's place in its connection's queue. A call blocks the turns of later calls until it gives
// up its ticket, by exactly one of Withdraw, Lose and TakeTurn. Thread-safe.
class CallTicket {
 public:
  // Joins the end of the queue. `connection` is only a key.
  CallTicket(const void* connection, bool is_first);

  // Returns whether this is the connection's first call. Calls that begin before it gives up its
  // ticket may have waited for the connection with it, and so have no known order.
  bool is_first() const { return is_first_; }
  TimePoint began_at() const { return began_at_; }
  // Returns the time since which a later call has been waiting for this one, if any has.
  std::optional<TimePoint> BlockingSince() const;

  // Use this for a call whose order does not matter.
  void Withdraw() const;
  // Use this for a call that ends before its request is known. It may have been a step of any
  // sequence of `owner`, so the steps that have already begun behind it get
  // StepOrder::kAfterLostCall.
  void Lose(uint64_t owner) const;
  // See Call::TakeTurn.
  void TakeTurn(uint64_t owner, Turn turn, Worker& worker) const;

 private:
  const void* connection_;
  bool is_first_;
  uint64_t number_ = 0;
  TimePoint began_at_;
};

// Takes over the ticket that `call` was given. A ticket that nobody takes is withdrawn when its
// call is destroyed. Returns nothing if this build of gRPC does not let its calls be numbered.
std::optional<CallTicket> TakeTicketOf(grpc_call* call);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_CALL_ORDER_H_
