// Keeps the pages of other sites from using the server through their visitors' browsers.
// docs/security.md gives the rules.

#ifndef GRUVE_ACCESS_SITE_POLICY_H_
#define GRUVE_ACCESS_SITE_POLICY_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/access/options.h"

namespace gruve {

// Returns an origin such as https://example.com in the form that browsers send.
absl::StatusOr<std::string> NormalizedOrigin(std::string_view text);

// Immutable.
class SitePolicy {
 public:
  // `is_loopback` says that only this machine can connect.
  SitePolicy(const AccessOptions& options, bool is_loopback);

  // Takes the headers Host and Origin, either of which may be empty. Returns PERMISSION_DENIED if
  // the request may be another site's.
  absl::Status Check(std::string_view host, std::string_view origin) const;
  // Returns whether --allow-origin names it, so that it needs the headers of CORS.
  bool IsListed(std::string_view origin) const;

 private:
  bool IsTrustedHost(const std::string& host) const;

  std::vector<std::string> origins_;
  bool is_loopback_;
  // A site whose name has been rebound to this server gains nothing if it then fails TLS, or lacks
  // a token.
  bool is_open_to_rebinding_;
};

// Returns the value for an Authorization header from the subprotocols that a WebSocket offers, or
// an empty string. A browser can set no other header.
std::string AuthorizationInProtocols(std::string_view protocols);

}  // namespace gruve

#endif  // GRUVE_ACCESS_SITE_POLICY_H_
