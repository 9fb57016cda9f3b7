#ifndef GRUVE_CLIENT_INTERNAL_ADDRESS_H_
#define GRUVE_CLIENT_INTERNAL_ADDRESS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve::internal {

// One replica.
struct Endpoint {
  // HOST:PORT.
  std::string address;
  // The name that `address` was resolved from, or empty if it was given.
  std::string name;
};

// Whether `address` is HOST:PORT, with an IPv6 host in brackets.
absl::Status CheckAddress(const std::string& address);

// Whether a valid address names this machine.
bool IsLoopback(const std::string& address);

// The host of a valid address, without brackets.
std::string HostOf(const std::string& address);

// Whether the list of a Client has a dns:/// entry, and whether it can stand for several replicas.
bool NamesDns(const std::string& list);
bool NamesSeveral(const std::string& list);

// The replicas of the list, each once. It asks DNS about each dns:/// entry. An unknown name is
// an error only if nothing else is left.
absl::StatusOr<std::vector<Endpoint>> ResolveEndpoints(const std::string& list);

// IP:PORT for each address of the host in a valid `address`.
std::vector<std::string> LookUp(const std::string& address);

// A session belongs to the reachable replica with the highest score. Every client must agree on
// it, so it never changes.
uint64_t PlacementScore(std::string_view address, std::string_view model, std::string_view id);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_ADDRESS_H_
