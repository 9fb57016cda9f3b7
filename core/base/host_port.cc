#include "gruve/base/host_port.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace gruve {

std::optional<HostPort> HostPort::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  if (colon == std::string_view::npos) return std::nullopt;
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin() + colon + 1, text.end(), port);
  if (error != std::errc() || end != text.end()) return std::nullopt;

  std::string_view host = text.substr(0, colon);
  const bool is_ipv6 = host.starts_with('[') && host.ends_with(']');
  if (is_ipv6) host = host.substr(1, host.size() - 2);
  // The zone of an IPv6 address, which follows a %, can be any interface's name.
  const auto is_allowed = [is_ipv6](char c) {
    return absl::ascii_isalnum(c) || absl::StrContains(is_ipv6 ? ".-_:%" : ".-_", c);
  };
  if (host.empty() || !std::ranges::all_of(host, is_allowed)) return std::nullopt;
  return HostPort{std::string(host), port};
}

std::string HostPort::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

}  // namespace gruve
