// Runs a Redis Cluster for a test.

#ifndef GRUVE_TESTING_REDIS_CLUSTER_H_
#define GRUVE_TESTING_REDIS_CLUSTER_H_

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "gruve/testing/redis_process.h"

namespace gruve {

// Three real primaries, each with a replica if that is asked for. It is ready once constructed.
class RedisCluster {
 public:
  explicit RedisCluster(bool has_replicas);

  // Returns the value for the server's --state flag, which names one node.
  std::string url() const { return nodes_[0].url(); }
  std::deque<RedisProcess>& nodes() { return nodes_; }
  RedisProcess& PrimaryOf(int slot);

  // Moves a slot to another primary, a few keys at a time, and calls `meanwhile` before each few.
  void MoveSlot(
      int slot, const std::function<void()>& meanwhile = [] {});
  // Kills the primary of a slot, waits for its replica to take over, and starts it as a replica.
  void FailOver(int slot);

 private:
  // Waits until every node serves, knows the same primaries, and is in step if it is a replica.
  void AwaitAgreement();

  std::deque<RedisProcess> nodes_;
};

}  // namespace gruve

#endif  // GRUVE_TESTING_REDIS_CLUSTER_H_
