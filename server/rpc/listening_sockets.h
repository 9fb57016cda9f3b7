#ifndef GRUVE_RPC_LISTENING_SOCKETS_H_
#define GRUVE_RPC_LISTENING_SOCKETS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/rpc/descriptor.h"

namespace gruve {

// One for each address of a host, all on one port. They do not block.
struct ListeningSockets {
  std::vector<OwnedDescriptor> sockets;
  int port = 0;
  // Only this machine can reach them.
  bool is_loopback = true;
};

// `address` is HOST:PORT. Both 0.0.0.0 and [::] stand for every address of both families.
absl::StatusOr<ListeningSockets> ListenOn(const std::string& address);

// The other end of a connection, as IP:PORT without brackets. A mapped IPv4 address is shown plain.
std::string PeerOf(int socket);

}  // namespace gruve

#endif  // GRUVE_RPC_LISTENING_SOCKETS_H_
