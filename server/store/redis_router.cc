#include "gruve/store/redis_router.h"

#include <algorithm>
#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "gruve/log/log.h"
#include "gruve/store/redis_layout.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using ConnectionRole = RedisConnection::Role;

absl::Status TimeoutAsUnavailable(const absl::Status& status) {
  return absl::IsDeadlineExceeded(status) ? absl::UnavailableError(status.message()) : status;
}

void MoveFirstToEnd(std::vector<RedisConnection*>& connections) {
  std::rotate(connections.begin(), connections.begin() + 1, connections.end());
}

// A node that does not know its own name gives none, and then means the host that was asked.
HostPort AnnouncedServer(std::string_view host, int64_t port, const RedisConnection& asked) {
  return {host.empty() || host == "?" ? asked.server().host : std::string(host),
          static_cast<int>(port)};
}

}  // namespace

RedisConnection& RedisRouter::ConnectionTo(const HostPort& server, ConnectionRole role) {
  return connections_.try_emplace({server.ToString(), role}, server, role, address_).first->second;
}

absl::Status RedisRouter::AskAny(std::vector<RedisConnection*>& connections,
                                 const std::function<absl::Status(RedisConnection&)>& ask) {
  absl::Status first_error;
  for (size_t tried = 0; tried < connections.size(); ++tried) {
    const bool was_open = connections[0]->is_open();
    absl::Status status = ask(*connections[0]);
    // The server may have restarted since the last command.
    if (was_open && absl::IsUnavailable(status)) status = ask(*connections[0]);
    if (status.ok()) return status;
    MoveFirstToEnd(connections);
    // One time-out is as long as the caller may wait. Its next call starts at the next server.
    if (absl::IsDeadlineExceeded(status)) return TimeoutAsUnavailable(status);
    first_error.Update(status);
  }
  return first_error;
}

absl::Status RedisRouter::Connect() {
  const bool has_sentinels = !address_.service.empty();
  if (informants_.empty()) {
    for (const HostPort& server : address_.servers) {
      informants_.push_back(
          &ConnectionTo(server, has_sentinels ? ConnectionRole::kSentinel : ConnectionRole::kData));
    }
  }
  if (has_sentinels) return FindPrimaries();
  GRUVE_RETURN_IF_ERROR(AskAny(informants_, [this](RedisConnection& node) -> absl::Status {
    GRUVE_RETURN_IF_ERROR(node.Write(RedisCommand::Of({"INFO"})));
    GRUVE_ASSIGN_OR_RETURN(const RedisReply reply, node.Read());
    if (reply->type == REDIS_REPLY_ERROR) {
      return Within("the server needs INFO, to tell when Redis has lost writes", node.Fail(*reply));
    }
    if (absl::StrContains(Piece(TextOf(*reply)), "_mode:sentinel")) {
      return Invalid(address_.Describe(), " is a sentinel; write ",
                     address_.uses_tls ? "rediss" : "redis", "+sentinel://HOST:PORT/SERVICE");
    }
    is_cluster_ = absl::StrContains(Piece(TextOf(*reply)), "\ncluster_enabled:1");
    return absl::OkStatus();
  }));
  if (!is_cluster_ && informants_.size() > 1) {
    return Invalid("the state store's address has several hosts, but they are not a cluster");
  }
  return FindPrimaries();
}

absl::Status RedisRouter::FindPrimaries() {
  if (!is_cluster_ && address_.service.empty()) {
    primaries_ = informants_;
  } else {
    absl::Status status = AskAny(informants_, [this](RedisConnection& informant) {
      return is_cluster_ ? AskForSlots(informant) : AskSentinel(informant);
    });
    // The last known primaries may well be right although nobody confirms them.
    if (primaries_.empty()) return status;
  }
  knows_primaries_ = true;
  return absl::OkStatus();
}

absl::Status RedisRouter::AskSentinel(RedisConnection& sentinel) {
  GRUVE_RETURN_IF_ERROR(
      sentinel.Write(RedisCommand::Of({"SENTINEL", "get-master-addr-by-name", address_.service})));
  GRUVE_ASSIGN_OR_RETURN(const RedisReply reply, sentinel.Read());
  if (reply->type == REDIS_REPLY_ERROR) {
    if (!TextOf(*reply).starts_with("ERR unknown command")) return sentinel.Fail(*reply);
    return Invalid(sentinel.server().ToString(),
                   " is not a sentinel; name the sentinels, or write ",
                   address_.uses_tls ? "rediss" : "redis", "://HOST:PORT");
  }
  int port = 0;
  if (!IsRedisArray(*reply, 2) || !absl::SimpleAtoi(Piece(TextOf(*reply->element[1])), &port)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the sentinel at ", sentinel.server().ToString(),
                     " monitors no master called ", Quoted(address_.service)));
  }
  RedisConnection& primary = ConnectionTo(
      AnnouncedServer(TextOf(*reply->element[0]), port, sentinel), ConnectionRole::kData);
  if (!primaries_.empty() && primaries_[0] != &primary) {
    LogWarning("Redis has failed over to " + Quoted(primary.server().ToString()));
  }
  primaries_ = {&primary};
  return absl::OkStatus();
}

absl::Status RedisRouter::AskForSlots(RedisConnection& node) {
  GRUVE_ASSIGN_OR_RETURN(const RedisReply reply, node.Ask(RedisCommand::Of({"CLUSTER", "SLOTS"})));
  // A slot that has no primary stays with the node that was asked, which will say so.
  primaries_.assign(kRedisClusterSlots, &node);
  std::vector<RedisConnection*> informants = {&node};
  const auto add_informant = [&](const HostPort& server) {
    RedisConnection* connection = &ConnectionTo(server, ConnectionRole::kData);
    if (std::ranges::count(informants, connection) == 0) informants.push_back(connection);
    return connection;
  };
  // A range is its first slot, its last slot, its primary, and then its replicas.
  for (const redisReply* range : ElementsOf(*reply)) {
    for (size_t place = 2; place < range->elements && range->element[place]->elements >= 2;
         ++place) {
      const std::span<redisReply*> member = ElementsOf(*range->element[place]);
      RedisConnection* connection =
          add_informant(AnnouncedServer(TextOf(*member[0]), member[1]->integer, node));
      for (int64_t slot = std::max<int64_t>(range->element[0]->integer, 0);
           place == 2 && slot <= range->element[1]->integer && slot < kRedisClusterSlots; ++slot) {
        primaries_[slot] = connection;
      }
    }
  }
  for (const HostPort& server : address_.servers) add_informant(server);
  informants_ = std::move(informants);
  return absl::OkStatus();
}

absl::Status RedisRouter::Run(std::span<RedisRequest> requests) {
  if (!knows_primaries_) GRUVE_RETURN_IF_ERROR(FindPrimaries());
  const bool was_open = std::ranges::any_of(
      requests, [this](const RedisRequest& each) { return primaries_[each.slot]->is_open(); });
  absl::Status status = RunWithRedirections(requests);
  // Redis may have restarted, or failed over, since the last command.
  if (was_open && absl::IsUnavailable(status) && FindPrimaries().ok()) {
    status = RunWithRedirections(requests);
  }
  if (!status.ok()) {
    ForgetPrimaries();
    // The informant may have been cut off from the others, and so be wrong.
    MoveFirstToEnd(informants_);
  }
  return TimeoutAsUnavailable(status);
}

absl::Status RedisRouter::RunWithRedirections(std::span<RedisRequest> requests) {
  // The first rounds follow MOVED and ASK. Later ones wait for a slot whose keys are being moved.
  constexpr int kRoundsAtOnce = 3;
  constexpr std::chrono::milliseconds kPause(10);
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  std::vector<Attempt> attempts;
  for (RedisRequest& request : requests) {
    if (request.reply == nullptr) attempts.push_back({&request});
  }
  for (int round = 0; !attempts.empty(); ++round) {
    if (round >= kRoundsAtOnce) {
      if (std::chrono::steady_clock::now() > give_up) {
        return absl::DeadlineExceededError(absl::StrCat(
            address_.Describe(), ": slot ", attempts[0].request->slot, " is being moved"));
      }
      std::this_thread::sleep_for(kPause);
    }
    GRUVE_RETURN_IF_ERROR(RunRound(attempts));
  }
  return absl::OkStatus();
}

absl::Status RedisRouter::RunRound(std::vector<Attempt>& attempts) {
  std::vector<RedisConnection*> nodes;
  absl::Status status;
  for (const Attempt& attempt : attempts) {
    RedisConnection* node = attempt.importer ? attempt.importer : primaries_[attempt.request->slot];
    nodes.push_back(node);
    if (status.ok() && attempt.importer) status = node->Write(RedisCommand::Of({"ASKING"}));
    if (status.ok()) status = node->Write(attempt.request->command);
  }
  std::vector<Attempt> again;
  for (size_t index = 0; status.ok() && index < attempts.size(); ++index) {
    status = ReadReply(*nodes[index], attempts[index], again);
  }
  // An unread reply must not be taken for that of a later command.
  for (RedisConnection* node : nodes) {
    if (!status.ok()) node->Close();
  }
  attempts = std::move(again);
  return status;
}

absl::Status RedisRouter::ReadReply(RedisConnection& node, const Attempt& attempt,
                                    std::vector<Attempt>& again) {
  if (attempt.importer != nullptr) GRUVE_RETURN_IF_ERROR(node.Read().status());
  GRUVE_ASSIGN_OR_RETURN(RedisReply reply, node.Read());
  if (reply->type != REDIS_REPLY_ERROR) {
    attempt.request->reply = std::move(reply);
    return absl::OkStatus();
  }
  // A redirection is MOVED or ASK, the slot, and HOST:PORT without brackets.
  const std::vector<std::string> words = absl::StrSplit(Piece(TextOf(*reply)), ' ');
  if (words[0] == "TRYAGAIN") {
    if (!attempt.request->is_optional) again.push_back({attempt.request});
    return absl::OkStatus();
  }
  const size_t colon = words.back().rfind(':');
  int port = 0;
  if (!is_cluster_ || (words[0] != "MOVED" && words[0] != "ASK") ||
      !absl::SimpleAtoi(words.back().substr(colon + 1), &port)) {
    return node.Fail(*reply);
  }
  RedisConnection& target = ConnectionTo(AnnouncedServer(words.back().substr(0, colon), port, node),
                                         ConnectionRole::kData);
  if (words[0] == "MOVED") primaries_[attempt.request->slot] = &target;
  again.push_back({attempt.request, words[0] == "ASK" ? &target : nullptr});
  return absl::OkStatus();
}

}  // namespace gruve
