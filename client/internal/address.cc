#include "gruve/client/internal/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/base/host_port.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr char kDnsPrefix[] = "dns:///";

// Returns IP:PORT for each address that DNS has for the host.
std::vector<std::string> LookUp(const HostPort& name) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(name.host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<std::string> found;
  for (const addrinfo* info = first; info != nullptr; info = info->ai_next) {
    std::array<char, NI_MAXHOST> ip{};
    if (getnameinfo(info->ai_addr, info->ai_addrlen, ip.data(), ip.size(), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      found.push_back(HostPort{ip.data(), name.port}.ToString());
    }
  }
  return found;
}

}  // namespace

bool IsLoopback(const std::string& address) {
  const std::string host =
      absl::AsciiStrToLower(HostPort::Parse(address).value_or(HostPort()).host);
  if (in_addr ip{}; inet_pton(AF_INET, host.c_str(), &ip) == 1) {
    return ip.s_addr == 0 || ntohl(ip.s_addr) >> 24 == 127;
  }
  return host == "localhost" || host.ends_with(".localhost") || host == "::1" || host == "::";
}

bool HasDnsEntry(const std::string& list) { return absl::StrContains(list, kDnsPrefix); }

absl::StatusOr<std::vector<Endpoint>> ResolveEndpoints(const std::string& list) {
  std::vector<Endpoint> endpoints;
  const auto add = [&](const std::string& address, const std::string& name) {
    if (std::ranges::count(endpoints, address, &Endpoint::address) == 0) {
      endpoints.push_back({address, name});
    }
  };
  for (absl::string_view entry : absl::StrSplit(list, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    const bool is_dns = absl::ConsumePrefix(&entry, kDnsPrefix);
    const std::string address(entry);
    const std::optional<HostPort> parsed = HostPort::Parse(address);
    if (!parsed || parsed->port == 0) {
      return Invalid("the server's address is ", Quoted(address),
                     ", expected HOST:PORT, such as 127.0.0.1:8001");
    }
    if (is_dns) {
      for (const std::string& found : LookUp(*parsed)) add(found, parsed->host);
    } else {
      add(address, "");
    }
  }
  if (!endpoints.empty()) return endpoints;
  return absl::UnavailableError(
      absl::StrCat("cannot reach a server at ", list, ": its host name is not found"));
}

// This is FNV-1a followed by SplitMix64's finaliser, which mixes the last bytes into the high bits.
uint64_t PlacementScore(std::string_view address, std::string_view model, std::string_view id) {
  constexpr std::string_view kZero("\0", 1);
  uint64_t x = 0xcbf29ce484222325;
  for (const std::string_view part : {address, kZero, model, kZero, id}) {
    for (const char byte : part) x = (x ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  }
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

}  // namespace gruve::internal
