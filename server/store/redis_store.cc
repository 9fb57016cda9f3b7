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
constexpr std::string_view kRedisEraKey = "gruve:era";
constexpr char kRedisArchivePrefix[] = "gruve:model:";

// Starts an EVAL. `words` counts the keys and the arguments, which the caller adds.
RedisCommand ScriptCommand(std::string_view script, size_t keys, size_t words, size_t bytes = 0) {
  RedisCommand command(3 + words, sizeof(kRedisScriptStart) + script.size() + 100 + bytes);
  command.Add("EVAL");
  command.Add(kRedisScriptStart, script);
  command.Add(std::to_string(keys));
  return command;
}

// Builds an EVAL of a script with one key, which is the first of `words`.
RedisCommand ScriptCommand(std::string_view script, std::initializer_list<std::string_view> words) {
  RedisCommand command = ScriptCommand(script, /*keys=*/1, words.size());
  for (const std::string_view word : words) command.Add(word);
  return command;
}

bool IsRedisArray(const redisReply& reply, size_t size) {
  return reply.type == REDIS_REPLY_ARRAY && reply.elements == size;
}

class RedisStore final : public StateStore {
 public:
  explicit RedisStore(const RedisAddress& address)
      : name_(address.Describe()), connection_(address) {}

  absl::Status Open() {
    // Redis may be starting at the same time as this server.
    const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(3);
    absl::Status status = RemoveExpired().status();
    while (absl::IsUnavailable(status) && std::chrono::steady_clock::now() < give_up) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      status = RemoveExpired().status();
    }
    // A wrong setting, such as cluster mode, explains a failure better than the failed script does.
    if (!absl::IsUnavailable(status)) GRUVE_RETURN_IF_ERROR(CheckSettings());
    return status;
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
        connection_.Send(ScriptCommand(
            kRedisListScript,
            {kRedisIndexKey, bound(std::max(prefix, after)), bound(EndOfPrefix(prefix)),
             std::to_string(count), std::to_string(kRedisHeaderBytes + kHeadBytes - 1)})));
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
      std::from_chars(&entry[3], &entry[17], listed.epoch, 16);
      listed.lifetime = std::chrono::milliseconds(row->element[1]->integer);
      listed.head = entry.substr(kRedisHeaderBytes);
    }
    if (reply->elements < static_cast<size_t>(count)) page.last_key.clear();
    return page;
  }

  // Redis removes the entries by itself, which leaves their keys in the index. Each call looks at a
  // fixed share of the index, so it keeps up with any rate of new keys, and at more while it finds
  // many to drop.
  absl::StatusOr<int64_t> RemoveExpired() override {
    constexpr int64_t kWindow = 1000;
    constexpr int64_t kCallsAPass = 16;
    constexpr int64_t kMaxExtraWindows = 32;
    GRUVE_RETURN_IF_ERROR(ReadSyncSetting());
    for (int64_t windows = 1;; ++windows) {
      GRUVE_ASSIGN_OR_RETURN(const auto reply,
                             connection_.Send(ScriptCommand(
                                 kRedisPruneIndexScript,
                                 {kRedisIndexKey, "(" + last_checked_, std::to_string(kWindow)})));
      if (!IsRedisArray(*reply, 3)) return StrangeReply();
      const int64_t size = reply->element[0]->integer;
      const bool found_many = reply->element[1]->integer >= kWindow / 4;
      last_checked_ = TextOf(*reply->element[2]);
      if (last_checked_.empty() ||
          windows > size / kCallsAPass / kWindow + (found_many ? kMaxExtraWindows : 0)) {
        return size;
      }
    }
  }

  absl::StatusOr<bool> RenewArchive(const std::string& key,
                                    std::chrono::milliseconds lifetime) override {
    return KeepArchive({kRedisArchivePrefix + key, std::to_string(lifetime.count())});
  }

  absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                  std::chrono::milliseconds lifetime) override {
    return KeepArchive({kRedisArchivePrefix + key, std::to_string(lifetime.count()), bytes});
  }

  absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) override {
    GRUVE_ASSIGN_OR_RETURN(const auto reply,
                           connection_.Send(RedisCommand::Of({"GET", kRedisArchivePrefix + key})));
    if (reply->type == REDIS_REPLY_NIL) return std::nullopt;
    return std::string(TextOf(*reply));
  }

 private:
  using Kind = StoreOperation::Kind;
  using Outcome = StoreOperation::Outcome;

  absl::Status StrangeReply() const {
    return absl::UnavailableError(name_ + ": its reply has an unexpected form");
  }

  absl::StatusOr<bool> KeepArchive(std::initializer_list<std::string_view> words) {
    GRUVE_ASSIGN_OR_RETURN(const auto reply,
                           connection_.Send(ScriptCommand(kRedisKeepArchiveScript, words)));
    return reply->integer == 1;
  }

  // Reads appendfsync. Lua scripts cannot call CONFIG GET, and some operators disable it entirely.
  absl::Status ReadSyncSetting() {
    const auto now = std::chrono::steady_clock::now();
    if (now < reads_setting_at_) return absl::OkStatus();
    const auto reply = connection_.Send(RedisCommand::Of({"CONFIG", "GET", "appendfsync"}));
    if (absl::IsUnavailable(reply.status())) return reply.status();
    syncs_each_write_ =
        reply.ok() && IsRedisArray(**reply, 2) && TextOf(*(*reply)->element[1]) == "always";
    // If Redis refuses CONFIG GET, wait before asking again: each refusal costs a reconnection.
    if (!reply.ok()) reads_setting_at_ = now + std::chrono::minutes(1);
    return absl::OkStatus();
  }

  absl::Status CheckSettings() {
    const auto reply = connection_.Send(RedisCommand::Of({"INFO"}));
    if (!reply.ok()) {
      return Within("the server needs INFO, to tell when Redis has lost writes", reply.status());
    }
    const auto says = [&](std::string_view line) {
      return TextOf(**reply).find(line) != std::string_view::npos;
    };
    if (says("\ncluster_enabled:1")) return Unsupported(name_, " is in cluster mode");
    if (!says("\naof_enabled:1")) {
      LogWarning(name_ + " has no append-only file, so sessions will not survive its restart; " +
                 "set appendonly yes and appendfsync always");
    } else if (!syncs_each_write_) {
      LogWarning(name_ + " does not show that it syncs each write, so Triton sequences will fail " +
                 "after its restart; set appendfsync always, and allow CONFIG GET");
    }
    if (!says("\nmaxmemory:0\r") && !says("\nmaxmemory_policy:noeviction")) {
      LogWarning(name_ + " evicts keys when it is full, which loses sessions; " +
                 "set maxmemory-policy noeviction");
    }
    return absl::OkStatus();
  }

  static void AddArguments(const StoreOperation& operation, RedisCommand& command) {
    // The verbs are in the order of StoreOperation::Kind.
    static constexpr std::array kVerbs = {"put",   "end",  "end",  "create",
                                          "erase", "take", "read", "look"};
    const char* letter = operation.kind == Kind::kClose    ? "C"
                         : operation.kind == Kind::kExpire ? "X"
                                                           : "R";
    const bool reads = operation.reads_record();
    command.Add(kVerbs[static_cast<size_t>(operation.kind)]);
    // The epoch's two leading zeros leave room for the era.
    command.Add(absl::StrCat(letter, absl::Hex(operation.epoch, absl::kZeroPad16),
                             absl::Dec(reads ? 0 : operation.serial, absl::kZeroPad16)),
                operation.writes() ? operation.record : std::string_view());
    command.Add(reads ? absl::StrCat(absl::Hex(operation.held_epoch, absl::kZeroPad14))
                      : absl::StrCat(operation.lifetime.count()));
    command.Add(std::to_string(static_cast<int>(operation.history)));
  }

  absl::Status ApplySome(std::span<StoreOperation> operations) {
    size_t bytes = 0;
    for (const StoreOperation& each : operations) {
      bytes += each.key.size() + each.record.size() + 136;
    }
    const size_t keys = 2 + operations.size();
    RedisCommand command =
        ScriptCommand(kRedisApplyScript, keys, keys + 4 * operations.size() + 1, bytes);
    command.Add(kRedisIndexKey);
    command.Add(kRedisEraKey);
    for (const StoreOperation& operation : operations) command.Add(kRedisKeyPrefix, operation.key);
    for (const StoreOperation& operation : operations) AddArguments(operation, command);
    command.Add(syncs_each_write_ ? "1" : "0");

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
  // The last key that RemoveExpired has looked at.
  std::string last_checked_;
  bool syncs_each_write_ = false;
  std::chrono::steady_clock::time_point reads_setting_at_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> OpenRedisStore(const RedisAddress& address) {
  auto store = std::make_unique<RedisStore>(address);
  GRUVE_RETURN_IF_ERROR(store->Open());
  return store;
}

}  // namespace gruve
