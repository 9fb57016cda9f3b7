// Network addresses in the form HOST:PORT, as the server, its store and the clients take them.

#ifndef GRUVE_BASE_HOST_PORT_H_
#define GRUVE_BASE_HOST_PORT_H_

#include <optional>
#include <string>
#include <string_view>

namespace gruve {

struct HostPort {
  // The host is a name, an IPv4 address, or an IPv6 address in brackets. The port is from 0 to
  // 65535. Returns nothing for any other text.
  static std::optional<HostPort> Parse(std::string_view text);

  std::string ToString() const;

  // An IPv6 address has no brackets here.
  std::string host;
  int port = 0;
};

}  // namespace gruve

#endif  // GRUVE_BASE_HOST_PORT_H_
