// The replicas that a Client's address resolves to.

#ifndef GRUVE_CLIENT_INTERNAL_REPLICA_SET_H_
#define GRUVE_CLIENT_INTERNAL_REPLICA_SET_H_

#include <atomic>
#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/base/mutex.h"
#include "gruve/client/internal/connection.h"
#include "gruve/client/internal/rebalancer.h"

namespace gruve::internal {

class ReplicaStream;

// A handle to one replica. The ReplicaSet owns the connection and the stream, and keeps them for as
// long as anyone shares the handle. The handle owns nothing, so a session that waits in a stream
// can hold one without forming a cycle.
struct Replica {
  Connection& connection;
  ReplicaStream& stream;
};

using Replicas = std::vector<std::shared_ptr<Replica>>;

// Returns the replica with the highest PlacementScore, preferring those that are not down.
// `replicas` must not be empty.
std::shared_ptr<Replica> BestReplica(const Replicas& replicas, std::string_view model,
                                     std::string_view id);

// If there can be several replicas, a monitor thread re-resolves DNS, and health-checks those that
// are down or that sessions want to move to. Safe from any thread.
class ReplicaSet {
 public:
  using Resolver = absl::StatusOr<std::vector<Endpoint>> (*)(const std::string& address);

  ReplicaSet(std::string address, Settings options, Resolver resolve = ResolveEndpoints);
  ~ReplicaSet();

  const Settings& options() const { return options_; }
  bool may_have_several() const { return may_have_several_; }
  Rebalancer& rebalancer() { return rebalancer_; }

  // Returns the current replicas, of which there is at least one. The first call resolves the
  // address. Once a call has succeeded, all later ones do.
  absl::StatusOr<Replicas> Members();
  // Returns a new id for BestReplica each time, to spread the calls that belong to no session.
  std::string NextPlacementKey() { return std::to_string(next_key_++); }

  // Cancels all calls and steps, and joins all threads. A callback must not call it.
  void Stop();

 private:
  struct Entry;

  void SetMembers(const std::vector<Endpoint>& endpoints) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Monitor();

  const std::string address_;
  const Settings options_;
  const Resolver resolve_;
  const bool may_have_several_;
  std::atomic<uint32_t> next_key_;
  Rebalancer rebalancer_;

  Mutex mutex_;
  // The members, and the replicas that DNS no longer lists but that sessions still use.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  Replicas members_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  CondVar stop_requested_;
  std::thread monitor_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_REPLICA_SET_H_
