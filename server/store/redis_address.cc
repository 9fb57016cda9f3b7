#include "gruve/store/redis_address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status BadRedisAddress(absl::string_view what) {
  return Invalid("the state store's address ", what,
                 "; expected a folder, or redis://[[USER]:PASSWORD@]HOST:PORT[/DB]");
}

std::string PercentDecoded(absl::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    const bool is_escape = text.size() >= 3 && text[0] == '%' && absl::ascii_isxdigit(text[1]) &&
                           absl::ascii_isxdigit(text[2]);
    decoded += is_escape ? absl::HexStringToBytes(text.substr(1, 2)) : std::string(1, text[0]);
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

bool ReadDigits(absl::string_view text, int& number) {
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &number);
}

}  // namespace

absl::StatusOr<RedisAddress> ParseRedisAddress(const std::string& url) {
  constexpr absl::string_view kScheme = "redis://";
  constexpr size_t kNowhere = absl::string_view::npos;
  absl::string_view rest = absl::StripAsciiWhitespace(url);
  if (absl::StartsWithIgnoreCase(rest, "rediss://")) {
    return Unsupported("rediss:// is not supported: reach Redis through a TLS proxy");
  }
  if (!absl::StartsWithIgnoreCase(rest, kScheme)) return BadRedisAddress("is another kind of URL");
  rest.remove_prefix(kScheme.size());

  RedisAddress address;
  if (const size_t at = rest.rfind('@'); at != kNowhere) {
    const absl::string_view login = rest.substr(0, at);
    const size_t colon = login.find(':');
    // redis-cli would take a lone word for a password, and redis-py for a user.
    if (colon == kNowhere) return BadRedisAddress("has no colon before its password");
    address.user = PercentDecoded(login.substr(0, colon));
    address.password = PercentDecoded(login.substr(colon + 1));
    rest.remove_prefix(at + 1);
  }
  if (const size_t slash = rest.find('/'); slash != kNowhere) {
    if (slash + 1 < rest.size() && !ReadDigits(rest.substr(slash + 1), address.database)) {
      return BadRedisAddress("has a database that is not a number");
    }
    rest = rest.substr(0, slash);
  }
  const bool has_port = absl::StrContains(rest, ':') && !absl::EndsWith(rest, "]");
  const auto server = HostPort::Parse(absl::StrCat(rest, has_port ? "" : ":6379"));
  if (!server || server->port == 0) {
    return BadRedisAddress("has no valid host, or a port that is not 1 to 65535");
  }
  address.server = *server;
  return address;
}

}  // namespace gruve
