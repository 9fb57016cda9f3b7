#include "gruve/access/site_policy.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "gruve/base/host_port.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns the host of HOST or HOST:PORT, or an empty string if it is malformed.
std::string HostIn(const std::string& authority) {
  std::optional<HostPort> parsed = HostPort::Parse(authority);
  if (!parsed) parsed = HostPort::Parse(authority + ":0");
  return parsed ? parsed->host : "";
}

std::string AuthorityOf(std::string_view origin) {
  const size_t scheme = origin.find("://");
  return std::string(scheme == std::string_view::npos ? "" : origin.substr(scheme + 3));
}

}  // namespace

absl::StatusOr<std::string> NormalizedOrigin(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripSuffix(Piece(text), "/"));
  if (HostIn(AuthorityOf(lower)).empty()) {
    return Invalid(Quoted(text), " is not an origin, such as https://example.com");
  }
  const char* usual_port = lower.starts_with("https:") ? ":443" : ":80";
  return std::string(absl::StripSuffix(lower, usual_port));
}

SitePolicy::SitePolicy(const AccessOptions& options, bool is_loopback)
    : origins_(options.allowed_origins),
      is_loopback_(is_loopback),
      is_open_to_rebinding_(options.tls_cert.empty() && options.token_file.empty()) {}

bool SitePolicy::IsListed(std::string_view origin) const {
  return std::ranges::count(origins_, origin) > 0;
}

// No site can make an address, or the name localhost, its own.
bool SitePolicy::IsTrustedHost(const std::string& host) const {
  in6_addr address{};
  return host == "localhost" || host.ends_with(".localhost") ||
         inet_pton(AF_INET, host.c_str(), &address) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &address) == 1 ||
         std::ranges::any_of(origins_, [&](const std::string& origin) {
           return HostIn(AuthorityOf(origin)) == host;
         });
}

absl::Status SitePolicy::Check(std::string_view host, std::string_view origin) const {
  const std::string authority = absl::AsciiStrToLower(Piece(host));
  if (!origin.empty() && !IsListed(origin) &&
      (authority.empty() || AuthorityOf(origin) != authority)) {
    return absl::PermissionDeniedError(absl::StrCat("the request comes from a page of ",
                                                    Quoted(origin),
                                                    ", which --allow-origin does not name"));
  }
  // Programs may call a server beyond loopback by any name, and they send no Origin.
  const bool may_be_rebound = is_open_to_rebinding_ && !host.empty() && !IsListed(origin) &&
                              (is_loopback_ || !origin.empty());
  if (!may_be_rebound || IsTrustedHost(HostIn(authority))) return absl::OkStatus();
  return absl::PermissionDeniedError(
      absl::StrCat("the request is for the host ", Quoted(host),
                   ", which may be another site's name; use localhost or an address, or name that "
                   "site in --allow-origin"));
}

std::string AuthorizationInProtocols(std::string_view protocols) {
  for (absl::string_view protocol : absl::StrSplit(Piece(protocols), ',')) {
    protocol = absl::StripAsciiWhitespace(protocol);
    std::string token;
    if (absl::ConsumePrefix(&protocol, "bearer.") &&
        absl::WebSafeBase64Unescape(protocol, &token)) {
      return "Bearer " + token;
    }
  }
  return "";
}

}  // namespace gruve
