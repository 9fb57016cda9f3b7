// Gives each incoming call its ticket at the one point where gRPC still has a connection's calls in
// order.

#ifndef GRUVE_RPC_CALL_CREATION_H_
#define GRUVE_RPC_CALL_CREATION_H_

#include <optional>

#include "gruve/rpc/call_order.h"

struct grpc_call;

namespace gruve {

// Takes over the ticket that `call` was given. A ticket that nobody takes is withdrawn when its
// call is destroyed. Returns nothing if this build of gRPC does not let its calls be numbered.
std::optional<CallTicket> TakeTicketOf(grpc_call* call);

}  // namespace gruve

#endif  // GRUVE_RPC_CALL_CREATION_H_
