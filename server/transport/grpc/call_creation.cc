// gRPC's API does not say in which order a connection's calls began. It hands them out on any
// completion queue, a new call can overtake those that wait to be asked for, and two threads can be
// announcing calls of one connection at once. But it creates each call while it parses the call's
// headers, under the connection's lock. So this file defines grpc_call_create, which the dynamic
// linker then prefers to the library's, and passes each call on.

#include <dlfcn.h>

#include <cstring>
#include <memory>
#include <utility>

#include "absl/status/status.h"
#include "grpc/grpc.h"
#include "gruve/transport/grpc/call_order.h"

// These are declared as in src/core/lib/surface/call.h and src/core/lib/channel/context.h of gRPC
// 1.51, which are not installed.
struct grpc_call_create_args;
enum grpc_context_index { GRPC_CONTEXT_SECURITY, GRPC_CONTEXT_TRACING };
absl::Status grpc_call_create(grpc_call_create_args* args, grpc_call** call);
void grpc_call_context_set(grpc_call* call, grpc_context_index index, void* value,
                           void (*destroy)(void*));

namespace gruve {
namespace {

// The first members of grpc_call_create_args.
struct CallOrigin {
  // A server has one channel for each connection.
  const void* channel;
  // Null for a call that this process makes as a client.
  const void* server;
  const void* parent;
  uint32_t propagation_mask;
  const void* completion_queue;
  const void* pollset_set;
  // This is server_transport_data. A connection's first HTTP/2 stream is number 1.
  uintptr_t stream_id;
};

// A call's ticket is kept in its slot for a tracing context, which gruve has no other use for.
using TicketSlot = std::optional<CallTicket>;

void DestroyTicketSlot(void* slot) {
  const std::unique_ptr<TicketSlot> ticket(static_cast<TicketSlot*>(slot));
  if (*ticket) (*ticket)->Withdraw();
}

}  // namespace

std::optional<CallTicket> TakeTicketOf(grpc_call* call) {
  auto* slot = reinterpret_cast<TicketSlot*>(grpc_census_call_get_context(call));
  return slot != nullptr ? std::exchange(*slot, std::nullopt) : std::nullopt;
}

}  // namespace gruve

absl::Status grpc_call_create(grpc_call_create_args* args, grpc_call** call) {
  static const auto create = reinterpret_cast<decltype(&grpc_call_create)>(
      dlsym(RTLD_NEXT, "_Z16grpc_call_createP21grpc_call_create_argsPP9grpc_call"));
  gruve::CallOrigin origin = {};
  std::memcpy(&origin, args, sizeof origin);
  absl::Status status = create(args, call);
  if (status.ok() && origin.server != nullptr) {
    grpc_call_context_set(
        *call, GRPC_CONTEXT_TRACING,
        new gruve::TicketSlot(std::in_place, origin.channel, origin.stream_id == 1),
        gruve::DestroyTicketSlot);
  }
  return status;
}
