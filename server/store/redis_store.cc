#include "gruve/store/redis_store.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <thread>

#include "gruve/log/log.h"
#include "gruve/store/redis_connection.h"
#include "gruve/store/redis_scripts.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::string_view kRedisKeyPrefix = "gruve:session:";
constexpr std::string_view kRedisIndexKey = "gruve:sessions";

bool IsRedisArray(const redisReply& reply, size_t size) {
  return reply.type == REDIS_REPLY_ARRAY && reply.elements == size;
}

class RedisStore final : public StateStore {
 public:
  explicit RedisStore(const RedisAddress& address)
      : name_(address.Describe()), connection_(address) {}

  absl::Status Open() {
    // It may be starting along with this server.
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(3);
    absl::Status status = Tidy().status();
    while (absl::IsUnavailable(status) && std::chrono::steady_clock::now() < give_up) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      status = Tidy().status();
    }
    GRUVE_RETURN_IF_ERROR(status);
    return CheckSettings();
  }

  bool is_shared() const override { return true; }

  absl::Status Apply(std::span<StoreOperation> operations) override {
    // Redis serves nobody else during a script, and is quickest while its input fits the cache.
    constexpr size_t kAtOnce = 512;
    for (size_t first = 0; first < operations.size(); first += kAtOnce) {
      GRUVE_RETURN_IF_ERROR(
          ApplySome(operations.subspan(first, std::min(kAtOnce, operations.size() - first))));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                            int count) override {
    const auto bound = [](const std::string& key) {
      return absl::StrCat("(", Piece(kRedisKeyPrefix), key);
    };
    GRUVE_ASSIGN_OR_RETURN(
        const auto reply,
        connection_.Send(RedisCommand::Of({"EVAL", kRedisListScript, "1", kRedisIndexKey,
                                           bound(std::max(prefix, after)),
                                           bound(EndOfPrefix(prefix)), std::to_string(count),
                                           std::to_string(kRedisHeaderBytes + kHeadBytes - 1)})));
    Page page;
    for (const redisReply* row : std::span(reply->element, reply->elements)) {
      if (!IsRedisArray(*row, 3) || !TextOf(*row->element[0]).starts_with(kRedisKeyPrefix)) {
        return StrangeReply();
      }
      page.last_key = TextOf(*row->element[0]).substr(kRedisKeyPrefix.size());
      const std::string_view entry = TextOf(*row->element[2]);
      if (entry.size() < kRedisHeaderBytes) continue;
      Listed& listed = page.records.emplace_back();
      listed.key = page.last_key;
      std::from_chars(&entry[1], &entry[17], listed.epoch, 16);
      listed.lifetime = std::chrono::milliseconds(row->element[1]->integer);
      listed.head = entry.substr(kRedisHeaderBytes);
    }
    if (reply->elements < static_cast<size_t>(count)) page.last_key.clear();
    return page;
  }

  // Redis removes the entries by itself, which leaves their keys in the index.
  absl::StatusOr<int64_t> Tidy() override {
    constexpr int kWindow = 1000;
    for (int windows = 1;; ++windows) {
      GRUVE_ASSIGN_OR_RETURN(
          const auto reply,
          connection_.Send(RedisCommand::Of({"EVAL", kRedisTidyScript, "1", kRedisIndexKey,
                                             "(" + tidied_, std::to_string(kWindow)})));
      if (!IsRedisArray(*reply, 3)) return StrangeReply();
      tidied_ = TextOf(*reply->element[2]);
      if (tidied_.empty() || reply->element[1]->integer < kWindow / 4 || windows == 32) {
        return reply->element[0]->integer;
      }
    }
  }

 private:
  using Kind = StoreOperation::Kind;
  using Outcome = StoreOperation::Outcome;

  absl::Status StrangeReply() const {
    return absl::UnavailableError(name_ + ": its reply has an unexpected form");
  }

  absl::Status CheckSettings() {
    const auto reply = connection_.Send(RedisCommand::Of({"INFO"}));
    if (!reply.ok()) {
      LogWarning(name_ + " does not say whether it has an append-only file");
      return absl::OkStatus();
    }
    const auto says = [&](std::string_view line) {
      return TextOf(**reply).find(line) != std::string_view::npos;
    };
    if (says("\ncluster_enabled:1")) return Unsupported(name_, " is in cluster mode");
    if (!says("\naof_enabled:1")) {
      LogWarning(name_ + " has no append-only file, so sessions will not survive its restart; " +
                 "set appendonly yes");
    }
    if (!says("\nmaxmemory:0\r") && !says("\nmaxmemory_policy:noeviction")) {
      LogWarning(name_ + " evicts keys when it is full, which loses sessions; " +
                 "set maxmemory-policy noeviction");
    }
    return absl::OkStatus();
  }

  static void AddArguments(const StoreOperation& operation, RedisCommand& command) {
    // In the order of Kind.
    static constexpr std::array kVerbs = {"put", "end", "end", "create", "erase", "take", "look"};
    static constexpr std::array kLetters = {"R", "C", "X", "R", "R", "R", "R"};
    const auto kind = static_cast<size_t>(operation.kind);
    const bool takes = operation.kind == Kind::kTake;
    command.Add(kVerbs[kind]);
    command.Add(absl::StrCat(kLetters[kind], absl::Hex(operation.epoch, absl::kZeroPad16),
                             absl::Dec(takes ? 0 : operation.serial, absl::kZeroPad16)),
                operation.writes() ? operation.record : std::string_view());
    command.Add(takes ? absl::StrCat(absl::Hex(operation.held_epoch, absl::kZeroPad16))
                      : absl::StrCat(operation.lifetime.count()));
  }

  absl::Status ApplySome(std::span<StoreOperation> operations) {
    size_t bytes = sizeof(kRedisApplyScript) + 100;
    for (const StoreOperation& each : operations) {
      bytes += each.key.size() + each.record.size() + 128;
    }
    RedisCommand command(4 + 4 * operations.size(), bytes);
    command.Add("EVAL");
    command.Add(kRedisApplyScript);
    command.Add(std::to_string(1 + operations.size()));
    command.Add(kRedisIndexKey);
    for (const StoreOperation& operation : operations) command.Add(kRedisKeyPrefix, operation.key);
    for (const StoreOperation& operation : operations) AddArguments(operation, command);

    GRUVE_ASSIGN_OR_RETURN(const auto reply, connection_.Send(command));
    if (!IsRedisArray(*reply, operations.size())) return StrangeReply();
    for (size_t index = 0; index < operations.size(); ++index) {
      const redisReply& result = *reply->element[index];
      StoreOperation& operation = operations[index];
      if (result.type == REDIS_REPLY_INTEGER) {
        operation.outcome = static_cast<Outcome>(result.integer);
        continue;
      }
      if (!IsRedisArray(result, 2) || TextOf(*result.element[1]).size() < kRedisHeaderBytes) {
        return StrangeReply();
      }
      operation.outcome = Outcome::kDone;
      operation.lifetime = std::chrono::milliseconds(result.element[0]->integer);
      operation.record = TextOf(*result.element[1]).substr(kRedisHeaderBytes);
    }
    return absl::OkStatus();
  }

  const std::string name_;
  RedisConnection connection_;
  // The last key that Tidy has looked at.
  std::string tidied_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> OpenRedisStore(const RedisAddress& address) {
  auto store = std::make_unique<RedisStore>(address);
  GRUVE_RETURN_IF_ERROR(store->Open());
  return store;
}

}  // namespace gruve
