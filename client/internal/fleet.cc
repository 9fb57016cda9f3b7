#include "gruve/client/internal/fleet.h"

#include <algorithm>
#include <random>
#include <utility>

#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr auto kWatchInterval = std::chrono::milliseconds(250);
constexpr auto kResolveInterval = std::chrono::seconds(10);
// A replica that is down may have come back under another address.
constexpr auto kHastyResolveInterval = std::chrono::seconds(1);

}  // namespace

std::shared_ptr<Replica> Place(const Replicas& replicas, std::string_view model,
                               std::string_view id) {
  if (replicas.size() <= 1) return replicas.empty() ? nullptr : replicas.front();
  return *std::ranges::max_element(replicas, {}, [&](const std::shared_ptr<Replica>& replica) {
    const Connection& connection = *replica->connection;
    return std::pair(!connection.down(), PlacementScore(connection.address(), model, id));
  });
}

Fleet::Fleet(std::string address, Settings options, Resolver resolve)
    : address_(std::move(address)),
      options_(std::move(options)),
      resolve_(resolve),
      has_several_(NamesSeveral(address_)),
      turn_(std::random_device{}()) {}

absl::StatusOr<Replicas> Fleet::Members() {
  const Lock lock(mutex_);
  if (members_.empty()) {
    if (options_.replay_bytes < 1 || options_.failover_timeout.count() < 1) {
      return Invalid("replay_bytes and failover_timeout must be above 0");
    }
    GRUVE_ASSIGN_OR_RETURN(const std::vector<Endpoint> endpoints, resolve_(address_));
    Adopt(endpoints);
    if (has_several_) watcher_ = std::thread(&Fleet::Watch, this);
  }
  return members_;
}

void Fleet::Stop(bool wait) {
  Replicas all;
  {
    const Lock lock(mutex_);
    stopping_ = true;
    stop_requested_.notify_one();
    all = members_;
    all.insert(all.end(), retired_.begin(), retired_.end());
  }
  for (const auto& replica : all) replica->connection->Stop();
  if (watcher_.joinable()) watcher_.join();
  for (const auto& replica : all) replica->pump->Stop(wait);
}

void Fleet::Adopt(const std::vector<Endpoint>& endpoints) {
  retired_.insert(retired_.end(), members_.begin(), members_.end());
  members_.clear();
  for (const Endpoint& endpoint : endpoints) {
    const auto known = std::ranges::find_if(retired_, [&](const auto& replica) {
      return replica->connection->address() == endpoint.address;
    });
    if (known != retired_.end()) {
      members_.push_back(*known);
      retired_.erase(known);
      continue;
    }
    const auto connection = std::make_shared<Connection>(endpoint, options_, has_several_);
    members_.push_back(
        std::make_shared<Replica>(Replica{connection, std::make_shared<Pump>(connection)}));
  }
  std::erase_if(retired_, [](const std::shared_ptr<Replica>& replica) {
    if (replica.use_count() > 1) return false;
    replica->pump->Stop(/*wait=*/false);
    return true;
  });
}

void Fleet::Watch() {
  Clock::time_point resolved_at = Clock::now();
  Lock lock(mutex_);
  while (!stop_requested_.wait_for(lock, kWatchInterval, [this] { return stopping_; })) {
    Replicas down = members_;
    std::erase_if(down, [](const auto& replica) { return !replica->connection->down(); });
    lock.unlock();
    for (const auto& replica : down) {
      if (Clock::now() >= replica->connection->retry_at()) replica->connection->CheckHealth();
    }
    // While DNS has no answer, its last one stands.
    absl::StatusOr<std::vector<Endpoint>> endpoints;
    if (NamesDns(address_) &&
        Clock::now() - resolved_at >= (down.empty() ? kResolveInterval : kHastyResolveInterval)) {
      endpoints = resolve_(address_);
      resolved_at = Clock::now();
    }
    lock.lock();
    if (endpoints.ok() && !stopping_) Adopt(*endpoints);
  }
}

}  // namespace gruve::internal
