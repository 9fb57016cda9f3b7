// Opens the sockets on which the server listens.

#ifndef GRUVE_TRANSPORT_TCP_LISTENING_SOCKETS_H_
#define GRUVE_TRANSPORT_TCP_LISTENING_SOCKETS_H_

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/base/host_port.h"

namespace gruve {

// Owns a file descriptor, or -1.
class OwnedDescriptor {
 public:
  explicit OwnedDescriptor(int number = -1) : number_(number) {}
  OwnedDescriptor(OwnedDescriptor&& other) noexcept : number_(other.Release()) {}
  OwnedDescriptor& operator=(OwnedDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~OwnedDescriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// Non-blocking sockets on one port, one for each address of a host.
struct ListeningSockets {
  std::vector<OwnedDescriptor> sockets;
  int port = 0;
  // Only this machine can reach them.
  bool is_loopback = true;
};

// Both 0.0.0.0 and [::] stand for every address of both families. Port 0 picks a free one.
absl::StatusOr<ListeningSockets> ListenOn(const HostPort& address);

// Returns a connection's peer as IP:PORT, without brackets. A mapped IPv4 address is unmapped.
std::string PeerOf(int socket);

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_TCP_LISTENING_SOCKETS_H_
