#include "gruve/testing/redis_cluster.h"

#include <algorithm>
#include <chrono>
#include <stdexcept>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace gruve {
namespace {

void AwaitCluster(const char* what, const std::function<bool()>& holds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!holds()) {
    if (std::chrono::steady_clock::now() > end) throw std::runtime_error(what);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

bool IsPrimary(const RedisProcess& node) { return node.Command({"ROLE"}).starts_with("master"); }

// Returns the port of a slot's primary, as far as `node` knows, or 0.
int PortOfPrimary(const RedisProcess& node, int slot) {
  // A line is the id, IP:PORT@BUS, six more fields, and then slots or ranges of them.
  const std::string lines = node.Command({"CLUSTER", "NODES"});
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    for (size_t index = 8; index < words.size() && words[index][0] != '['; ++index) {
      const std::vector<std::string> range = absl::StrSplit(words[index], '-');
      if (std::stoi(range.front()) <= slot && slot <= std::stoi(range.back())) {
        return std::stoi(words[1].substr(words[1].find(':') + 1));
      }
    }
  }
  return 0;
}

}  // namespace

RedisCluster::RedisCluster(bool has_replicas) {
  std::vector<std::string> create = {"--cluster", "create"};
  for (int index = 0; index < (has_replicas ? 6 : 3); ++index) {
    const RedisProcess& node = nodes_.emplace_back(std::vector<std::string>{
        "--cluster-enabled", "yes", "--cluster-port", std::to_string(FreePort()),
        "--cluster-node-timeout", "1000", "--cluster-replica-validity-factor", "0",
        "--cluster-allow-replica-migration", "no", "--repl-diskless-sync-delay", "0"});
    create.push_back(absl::StrCat("127.0.0.1:", node.port()));
  }
  create.insert(create.end(), {"--cluster-replicas", has_replicas ? "1" : "0", "--cluster-yes"});
  nodes_[0].Command(create);
  // A replica that has never been sent a write is not promoted.
  for (const RedisProcess& node : nodes_)
    node.Command({"EVAL", "redis.call('PUBLISH', 'a', '')", "0"});
  AwaitAgreement();
}

void RedisCluster::AwaitAgreement() {
  AwaitCluster("the cluster does not settle", [this] {
    return std::ranges::all_of(
               nodes_,
               [](const RedisProcess& node) {
                 return absl::StrContains(node.Command({"CLUSTER", "INFO"}), "cluster_state:ok") &&
                        !absl::StrContains(node.Command({"CLUSTER", "NODES"}), "fail") &&
                        !absl::StrContains(node.Command({"INFO", "replication"}),
                                           "master_link_status:down");
               }) &&
           std::ranges::count_if(nodes_, IsPrimary) == 3;
  });
}

RedisProcess& RedisCluster::PrimaryOf(int slot) {
  auto primary = nodes_.end();
  AwaitCluster("a slot has no primary", [&] {
    primary = std::ranges::find_if(nodes_, [slot](const RedisProcess& node) {
      return PortOfPrimary(node, slot) == node.port();
    });
    return primary != nodes_.end();
  });
  return *primary;
}

void RedisCluster::MoveSlot(int slot, const std::function<void()>& meanwhile) {
  const RedisProcess& from = PrimaryOf(slot);
  const RedisProcess& to = *std::ranges::find_if(
      nodes_, [&from](const RedisProcess& node) { return &node != &from && IsPrimary(node); });
  const std::string number = std::to_string(slot);
  const std::string to_id = to.Command({"CLUSTER", "MYID"});
  to.Command({"CLUSTER", "SETSLOT", number, "IMPORTING", from.Command({"CLUSTER", "MYID"})});
  from.Command({"CLUSTER", "SETSLOT", number, "MIGRATING", to_id});
  while (true) {
    meanwhile();
    const std::vector<std::string> keys = absl::StrSplit(
        from.Command({"CLUSTER", "GETKEYSINSLOT", number, "4"}), '\n', absl::SkipEmpty());
    if (keys.empty()) break;
    std::vector<std::string> migrate = {"MIGRATE", "127.0.0.1", std::to_string(to.port()), "", "0",
                                        "5000",    "KEYS"};
    migrate.insert(migrate.end(), keys.begin(), keys.end());
    const std::string result = from.Command(migrate);
    if (result != "OK" && result != "NOKEY") throw std::runtime_error(result);
  }
  for (const RedisProcess* node : {&to, &from}) {
    node->Command({"CLUSTER", "SETSLOT", number, "NODE", to_id});
  }
  AwaitCluster("the cluster does not hear of a moved slot", [&] {
    return std::ranges::all_of(
        nodes_, [&](const RedisProcess& node) { return PortOfPrimary(node, slot) == to.port(); });
  });
}

void RedisCluster::FailOver(int slot) {
  RedisProcess& primary = PrimaryOf(slot);
  primary.Kill();
  PrimaryOf(slot);
  primary.Start();
  AwaitAgreement();
}

}  // namespace gruve
