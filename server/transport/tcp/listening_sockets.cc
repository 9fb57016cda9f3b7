#include "gruve/transport/tcp/listening_sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

HostPort ToNumeric(const sockaddr* address, socklen_t size) {
  char host[NI_MAXHOST] = {};
  char port[NI_MAXSERV] = {};
  HostPort numeric;
  if (getnameinfo(address, size, host, sizeof host, port, sizeof port,
                  NI_NUMERICHOST | NI_NUMERICSERV) == 0 &&
      absl::SimpleAtoi(port, &numeric.port)) {
    numeric.host =
        std::string(absl::StrContains(host, '.') ? absl::StripPrefix(host, "::ffff:") : host);
  }
  return numeric;
}

HostPort SocketAddress(int socket, int (*get_name)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  return get_name(socket, address, &size) == 0 ? ToNumeric(address, size) : HostPort();
}

using AddressList = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<AddressList> ResolveHost(const std::string& host, int port) {
  const addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first);
  if (error != 0) return absl::UnavailableError(gai_strerror(error));
  return AddressList(first, freeaddrinfo);
}

// Returns errno, or 0. If the port is 0, the first socket picks it for all.
int AddListeningSocket(const std::string& host, ListeningSockets& result) {
  const absl::StatusOr<AddressList> list = ResolveHost(host, result.port);
  if (!list.ok()) return EADDRNOTAVAIL;
  const addrinfo& address = **list;
  OwnedDescriptor made(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (made.get() < 0) return errno;
  const int on = 1;
  const int off = 0;
  // A restart need not wait for old connections to time out. A second server still cannot bind.
  setsockopt(made.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address.ai_family == AF_INET6)
    setsockopt(made.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(made.get(), address.ai_addr, address.ai_addrlen) != 0 ||
      listen(made.get(), SOMAXCONN) != 0) {
    return errno;
  }
  result.port = SocketAddress(made.get(), getsockname).port;
  result.is_loopback &= host.starts_with("127.") || host == "::1";
  result.sockets.push_back(std::move(made));
  return 0;
}

absl::StatusOr<ListeningSockets> BindAll(const HostPort& address) {
  ListeningSockets result = {.port = address.port};
  GRUVE_ASSIGN_OR_RETURN(const AddressList list, ResolveHost(address.host, address.port));
  std::set<std::string> hosts;
  for (const addrinfo* each = list.get(); each != nullptr; each = each->ai_next) {
    hosts.insert(ToNumeric(each->ai_addr, each->ai_addrlen).host);
  }
  if (hosts.contains("0.0.0.0") || hosts.contains("::")) {
    if (AddListeningSocket("::", result) == 0) return result;
    hosts = {"0.0.0.0"};
  }
  for (const std::string& host : hosts) {
    const int error = AddListeningSocket(host, result);
    // A name such as localhost may have an address of a family that is turned off.
    if (error != 0 && error != EADDRNOTAVAIL && error != EAFNOSUPPORT) {
      return absl::UnavailableError(error == EADDRINUSE ? "the port is in use"
                                                        : std::strerror(error));
    }
  }
  if (result.sockets.empty()) return absl::UnavailableError("the host is not this machine");
  return result;
}

}  // namespace

absl::StatusOr<ListeningSockets> ListenOn(const HostPort& address) {
  absl::StatusOr<ListeningSockets> result = BindAll(address);
  if (!result.ok())
    return Within("cannot listen on " + Quoted(address.ToString()), result.status());
  return result;
}

std::string PeerOf(int socket) {
  const HostPort peer = SocketAddress(socket, getpeername);
  return absl::StrCat(peer.host, ":", peer.port);
}

}  // namespace gruve
