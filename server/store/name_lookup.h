// Looks up a host's addresses on another thread, since getaddrinfo can block for many seconds.

#ifndef GRUVE_STORE_NAME_LOOKUP_H_
#define GRUVE_STORE_NAME_LOOKUP_H_

#include <functional>
#include <future>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve {

// Numeric addresses, or UNAVAILABLE.
using HostAddresses = absl::StatusOr<std::vector<std::string>>;

HostAddresses ResolveHost(const std::string& host);

// Not thread-safe.
class NameLookup {
 public:
  using Resolver = std::function<HostAddresses(const std::string& host)>;

  explicit NameLookup(std::string host, Resolver resolve = ResolveHost)
      : host_(std::move(host)), resolve_(std::move(resolve)) {}

  // Starts a lookup, unless one is under way, and gives it a moment to end. Returns the last
  // addresses that any lookup found.
  const HostAddresses& Addresses();

 private:
  const std::string host_;
  const Resolver resolve_;
  std::future<HostAddresses> under_way_;
  HostAddresses last_ = absl::UnavailableError("its name is still being looked up");
};

}  // namespace gruve

#endif  // GRUVE_STORE_NAME_LOOKUP_H_
