#include "gruve/client/internal/address.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr char kDnsPrefix[] = "dns:///";

std::string BeforePort(const std::string& address) { return address.substr(0, address.rfind(':')); }

bool IsHost(const std::string& host) {
  if (host.size() > 2 && host.front() == '[' && host.back() == ']') return true;
  return !host.empty() && std::ranges::all_of(host, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

bool IsPort(const std::string& text) {
  int port = 0;
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &port) &&
         port >= 1 && port <= 65535;
}

}  // namespace

absl::Status CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon != std::string::npos && IsHost(BeforePort(address)) &&
      IsPort(address.substr(colon + 1))) {
    return absl::OkStatus();
  }
  return Invalid("the server's address is ", Quoted(address),
                 ", expected HOST:PORT, such as 127.0.0.1:8001");
}

bool IsLoopback(const std::string& address) {
  const std::string host = absl::AsciiStrToLower(BeforePort(address));
  if (in_addr ip{}; inet_pton(AF_INET, host.c_str(), &ip) == 1) {
    return ip.s_addr == 0 || ntohl(ip.s_addr) >> 24 == 127;
  }
  return host == "localhost" || absl::EndsWith(host, ".localhost") || host == "[::1]" ||
         host == "[::]";
}

std::string HostOf(const std::string& address) {
  const std::string host = BeforePort(address);
  return host.starts_with('[') ? host.substr(1, host.size() - 2) : host;
}

bool NamesDns(const std::string& list) { return absl::StrContains(list, kDnsPrefix); }

bool NamesSeveral(const std::string& list) {
  return NamesDns(list) || absl::StrContains(list, ',');
}

absl::StatusOr<std::vector<Endpoint>> ResolveEndpoints(const std::string& list) {
  std::vector<Endpoint> endpoints;
  const auto add = [&](const std::string& address, const std::string& name) {
    if (std::ranges::count(endpoints, address, &Endpoint::address) == 0) {
      endpoints.push_back({address, name});
    }
  };
  for (absl::string_view entry : absl::StrSplit(list, ',')) {
    entry = absl::StripAsciiWhitespace(entry);
    const bool resolved = absl::ConsumePrefix(&entry, kDnsPrefix);
    const std::string address(entry);
    GRUVE_RETURN_IF_ERROR(CheckAddress(address));
    if (!resolved) {
      add(address, "");
      continue;
    }
    for (const std::string& found : LookUp(address)) add(found, HostOf(address));
  }
  if (!endpoints.empty()) return endpoints;
  return absl::UnavailableError(
      absl::StrCat("cannot reach a server at ", list, ": its host name is not found"));
}

std::vector<std::string> LookUp(const std::string& address) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(HostOf(address).c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  const std::string port = address.substr(address.rfind(':'));
  std::vector<std::string> found;
  for (const addrinfo* info = first; info != nullptr; info = info->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(info->ai_addr, info->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0) {
      continue;
    }
    found.push_back(info->ai_family == AF_INET6 ? absl::StrCat("[", text.data(), "]", port)
                                                : absl::StrCat(text.data(), port));
  }
  return found;
}

// FNV-1a, whose high bits SplitMix64's finaliser then makes depend on the last bytes.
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
