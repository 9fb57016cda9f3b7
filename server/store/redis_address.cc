#include "gruve/store/redis_address.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/base/percent_encoding.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status BadRedisAddress(absl::string_view what) {
  return Invalid("the state store's address ", what,
                 "; expected a folder, or redis[s]://[[USER]:PASSWORD@]HOST:PORT[/DB], or "
                 "redis[s]+sentinel://HOST:PORT/SERVICE");
}

// A password is often typed without escapes, so a stray % stands for itself.
std::string Unescaped(absl::string_view text) {
  return PercentDecoded({text.data(), text.size()}).text;
}

bool ReadDigits(absl::string_view text, int& number) {
  return std::ranges::all_of(text, absl::ascii_isdigit) && absl::SimpleAtoi(text, &number);
}

absl::Status ReadServers(absl::string_view list, int usual_port, RedisAddress& address) {
  for (const absl::string_view part : absl::StrSplit(list, ',')) {
    const absl::string_view text = absl::StripAsciiWhitespace(part);
    const bool has_port = absl::StrContains(text, ':') && !absl::EndsWith(text, "]");
    const auto server =
        HostPort::Parse(has_port ? std::string(text) : absl::StrCat(text, ":", usual_port));
    if (!server || server->port == 0) {
      return BadRedisAddress("has no valid host, or a port that is not 1 to 65535");
    }
    address.servers.push_back(*server);
  }
  return absl::OkStatus();
}

}  // namespace

std::string RedisAddress::Describe() const {
  return service.empty() ? "Redis at " + servers[0].ToString()
                         : "Redis behind the sentinel at " + servers[0].ToString();
}

absl::StatusOr<RedisAddress> ParseRedisAddress(const std::string& url) {
  constexpr size_t kNowhere = absl::string_view::npos;
  const std::pair<absl::string_view, absl::string_view> parts =
      absl::StrSplit(absl::StripAsciiWhitespace(url), absl::MaxSplits("://", 1));
  const std::string scheme = absl::AsciiStrToLower(parts.first);
  absl::string_view protocol = scheme;
  const bool has_sentinels = absl::ConsumeSuffix(&protocol, "+sentinel");
  if (protocol != "redis" && protocol != "rediss") return BadRedisAddress("is another kind of URL");
  absl::string_view rest = parts.second;

  RedisAddress address = {.uses_tls = protocol == "rediss"};
  if (const size_t at = rest.rfind('@'); at != kNowhere) {
    const absl::string_view login = rest.substr(0, at);
    const size_t colon = login.find(':');
    // redis-cli would take a lone word for a password, and redis-py for a user.
    if (colon == kNowhere) return BadRedisAddress("has no colon before its password");
    address.user = Unescaped(login.substr(0, colon));
    address.password = Unescaped(login.substr(colon + 1));
    rest.remove_prefix(at + 1);
  }
  const std::pair<absl::string_view, absl::string_view> servers_and_path =
      absl::StrSplit(rest, absl::MaxSplits('/', 1));
  absl::string_view database = servers_and_path.second;
  if (has_sentinels) {
    const std::pair<absl::string_view, absl::string_view> path =
        absl::StrSplit(database, absl::MaxSplits('/', 1));
    address.service = Unescaped(path.first);
    database = path.second;
    if (address.service.empty() || absl::StrContains(path.first, '?')) {
      return Invalid(
          "the state store's address does not end in the name of the sentinels' service; expected "
          "redis[s]+sentinel://[[USER]:PASSWORD@]HOST:PORT[,...]/SERVICE[/DB]");
    }
  }
  if (!database.empty() && !ReadDigits(database, address.database)) {
    return BadRedisAddress("has a database that is not a number");
  }
  GRUVE_RETURN_IF_ERROR(ReadServers(servers_and_path.first, has_sentinels ? 26379 : 6379, address));
  return address;
}

}  // namespace gruve
