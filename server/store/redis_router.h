// Sends each command to the primary that has its keys: the one server, the one that sentinels name,
// or a node of a cluster.

#ifndef GRUVE_STORE_REDIS_ROUTER_H_
#define GRUVE_STORE_REDIS_ROUTER_H_

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "gruve/store/redis_connection.h"

namespace gruve {

struct RedisRequest {
  // The cluster slot of the command's keys, or one of the node that is meant.
  int slot;
  // It may be sent more than once, so it must be idempotent.
  RedisCommand command;
  // If this is set and the slot's keys are being moved, the command is dropped and has no reply.
  bool is_optional = false;
  RedisReply reply{nullptr, freeReplyObject};
};

// Errors are FAILED_PRECONDITION if Redis refuses something for good, and otherwise UNAVAILABLE.
// Not thread-safe.
class RedisRouter {
 public:
  explicit RedisRouter(RedisAddress address) : address_(std::move(address)) {}
  RedisRouter(const RedisRouter&) = delete;
  RedisRouter& operator=(const RedisRouter&) = delete;

  // Finds out whether the address is that of a cluster. It must succeed before any other call.
  absl::Status Connect();
  bool is_cluster() const { return is_cluster_; }
  // Returns the address of the primary that is thought to have a slot.
  std::string PrimaryOf(int slot) const { return primaries_[slot]->server().ToString(); }
  // Makes the next Run ask where the primaries are. A former primary can keep answering for a while
  // after a failover, so call this regularly.
  void ForgetPrimaries() { knows_primaries_ = false; }

  // Runs the requests, on all nodes at once and in no certain order, and sets their replies. After
  // an error, any of them may have run.
  absl::Status Run(std::span<RedisRequest> requests);

 private:
  struct Attempt {
    RedisRequest* request;
    // The node that is importing the request's slot, if its primary has answered ASK.
    RedisConnection* importer = nullptr;
  };

  RedisConnection& ConnectionTo(const HostPort& server, RedisConnection::Role role);
  // Asks `connections` in turn until one answers, which is then at the front.
  static absl::Status AskAny(std::vector<RedisConnection*>& connections,
                             const std::function<absl::Status(RedisConnection&)>& ask);
  absl::Status FindPrimaries();
  absl::Status AskSentinel(RedisConnection& sentinel);
  absl::Status AskForSlots(RedisConnection& node);
  absl::Status RunWithRedirections(std::span<RedisRequest> requests);
  // Sends each attempt once, and replaces `attempts` with those that must be made again.
  absl::Status RunRound(std::vector<Attempt>& attempts);
  absl::Status ReadReply(RedisConnection& node, const Attempt& attempt,
                         std::vector<Attempt>& again);

  const RedisAddress address_;
  std::map<std::pair<std::string, RedisConnection::Role>, RedisConnection> connections_;
  // The sentinels, or the nodes of a cluster, that can say where the primaries are.
  std::vector<RedisConnection*> informants_;
  bool is_cluster_ = false;
  // One for each slot. Without a cluster there is only slot 0.
  std::vector<RedisConnection*> primaries_;
  bool knows_primaries_ = false;
};

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_ROUTER_H_
