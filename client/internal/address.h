// Parses and resolves the address list of a Client, and scores replicas for a session.

#ifndef GRUVE_CLIENT_INTERNAL_ADDRESS_H_
#define GRUVE_CLIENT_INTERNAL_ADDRESS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve::internal {

// The address of one replica.
struct Endpoint {
  // HOST:PORT.
  std::string address;
  // The DNS name that `address` was resolved from, or empty if the user gave `address` itself.
  std::string name;
};

// Returns whether `address` is a HOST:PORT on this machine.
bool IsLoopback(const std::string& address);

// Returns whether an address list has a dns:/// entry.
bool HasDnsEntry(const std::string& list);

// Returns the replicas of a comma-separated address list, without duplicates. Blocks while it asks
// DNS about each dns:/// entry. An unknown name is an error only if no replica is left.
absl::StatusOr<std::vector<Endpoint>> ResolveEndpoints(const std::string& list);

// The score for rendezvous hashing: a session belongs to the reachable replica with the highest
// one. Every client must compute the same score, so this function must never change.
uint64_t PlacementScore(std::string_view address, std::string_view model, std::string_view id);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_ADDRESS_H_
