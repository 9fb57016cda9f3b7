#include "gruve/client/internal/replica_set.h"

#include <algorithm>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "gruve/client/internal/replica_stream.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr auto kMonitorInterval = std::chrono::milliseconds(250);
constexpr auto kResolveInterval = std::chrono::seconds(10);
// A replica that is down may have come back under another address.
constexpr auto kResolveIntervalWhileDown = std::chrono::seconds(1);

}  // namespace

struct ReplicaSet::Entry {
  Entry(const Endpoint& endpoint, const Settings& options, bool can_fail_over)
      : connection(endpoint, options, can_fail_over) {}

  Connection connection;
  ReplicaStream stream{connection};
  const std::shared_ptr<Replica> handle = std::make_shared<Replica>(Replica{connection, stream});
};

std::shared_ptr<Replica> BestReplica(const Replicas& replicas, std::string_view model,
                                     std::string_view id) {
  if (replicas.size() == 1) return replicas.front();
  return *std::ranges::max_element(replicas, {}, [&](const std::shared_ptr<Replica>& replica) {
    const Connection& connection = replica->connection;
    return std::pair(!connection.down(), PlacementScore(connection.address(), model, id));
  });
}

ReplicaSet::ReplicaSet(std::string address, Settings options, Resolver resolve)
    : address_(std::move(address)),
      options_(std::move(options)),
      resolve_(resolve),
      may_have_several_(HasDnsEntry(address_) || absl::StrContains(address_, ',')),
      next_key_(std::random_device{}()) {}

ReplicaSet::~ReplicaSet() { Stop(); }

absl::StatusOr<Replicas> ReplicaSet::Members() {
  const MutexLock lock(mutex_);
  if (members_.empty()) {
    if (options_.replay_bytes < 1 || options_.failover_timeout.count() < 1) {
      return Invalid("replay_bytes and failover_timeout must be above 0");
    }
    GRUVE_ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, resolve_(address_));
    SetMembers(endpoints);
    if (may_have_several_) monitor_ = std::thread(&ReplicaSet::Monitor, this);
  }
  return members_;
}

void ReplicaSet::Stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  stop_requested_.NotifyOne();
  Replicas all;
  for (const Entry& entry : entries_) all.push_back(entry.handle);
  lock.Unlock();
  for (const auto& replica : all) replica->connection.Stop();
  if (monitor_.joinable()) monitor_.join();
  for (const auto& replica : all) replica->stream.Stop();
}

void ReplicaSet::SetMembers(const std::vector<Endpoint>& endpoints) {
  members_.clear();
  for (const Endpoint& endpoint : endpoints) {
    auto entry = std::ranges::find(entries_, endpoint.address,
                                   [](const Entry& each) { return each.connection.address(); });
    if (entry == entries_.end()) {
      entry = entries_.emplace(entry, endpoint, options_, may_have_several_);
    }
    members_.push_back(entry->handle);
  }
}

void ReplicaSet::Monitor() {
  Clock::time_point resolved_at = Clock::now();
  MutexLock lock(mutex_);
  while (!stopping_) {
    if (stop_requested_.WaitUntil(lock, Clock::now() + kMonitorInterval)) continue;
    const Replicas members = members_;
    Replicas down = members;
    std::erase_if(down, [](const auto& replica) { return !replica->connection.down(); });
    std::list<Entry> unused;
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (entry->handle.use_count() == 1) unused.splice(unused.end(), entries_, entry);
    }
    lock.Unlock();

    // Destroying a stream waits for its callbacks, and those may call Members.
    unused.clear();
    for (const auto& replica : down) {
      if (Clock::now() >= replica->connection.reconnect_at()) replica->connection.CheckHealth();
    }
    for (const auto& replica : members) {
      if (!replica->connection.down()) rebalancer_.CheckIfWanted(replica->connection);
    }
    absl::StatusOr<std::vector<Endpoint>> endpoints;
    const auto interval = down.empty() ? kResolveInterval : kResolveIntervalWhileDown;
    if (HasDnsEntry(address_) && Clock::now() - resolved_at >= interval) {
      endpoints = resolve_(address_);
      resolved_at = Clock::now();
    }

    lock.Lock();
    // If DNS has no answer, keep the current members.
    if (endpoints.ok() && !stopping_) SetMembers(*endpoints);
  }
}

}  // namespace gruve::internal
