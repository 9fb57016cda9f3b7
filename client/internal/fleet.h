#ifndef GRUVE_CLIENT_INTERNAL_FLEET_H_
#define GRUVE_CLIENT_INTERNAL_FLEET_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/internal/connection.h"
#include "gruve/client/internal/pump.h"

namespace gruve::internal {

struct Replica {
  const std::shared_ptr<Connection> connection;
  const std::shared_ptr<Pump> pump;
};

using Replicas = std::vector<std::shared_ptr<Replica>>;

// The replica for a session: that with the highest score, of those that are up if any is. Null if
// there are none.
std::shared_ptr<Replica> Place(const Replicas& replicas, std::string_view model,
                               std::string_view id);

// The replicas that a Client's address stands for. Where there can be several, a thread follows
// DNS and finds out when those that are down have returned. Safe from any thread.
class Fleet {
 public:
  using Resolver = absl::StatusOr<std::vector<Endpoint>> (*)(const std::string& address);

  Fleet(std::string address, Settings options, Resolver resolve = ResolveEndpoints);

  const Settings& options() const { return options_; }
  bool has_several() const { return has_several_; }

  // At least one.
  absl::StatusOr<Replicas> Members();
  // A new key for Place at each call, which spreads the calls that belong to no session.
  std::string NextTurn() { return std::to_string(turn_++); }

  // Stops every replica, as Pump::Stop does. It must come before destruction.
  void Stop(bool wait);

 private:
  using Lock = std::unique_lock<std::mutex>;

  void Adopt(const std::vector<Endpoint>& endpoints);
  void Watch();

  const std::string address_;
  const Settings options_;
  const Resolver resolve_;
  const bool has_several_;
  std::atomic<uint32_t> turn_;

  std::mutex mutex_;
  Replicas members_;
  // Those that DNS no longer lists, while sessions still live on them.
  Replicas retired_;
  bool stopping_ = false;
  std::condition_variable stop_requested_;
  std::thread watcher_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_FLEET_H_
