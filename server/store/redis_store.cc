#include "gruve/store/redis_store.h"

#include <algorithm>
#include <array>
#include <thread>

#include "absl/strings/numbers.h"
#include "gruve/store/redis_index.h"
#include "gruve/store/redis_script_command.h"
#include "gruve/store/redis_settings.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Redis may be starting at the same time as this server.
absl::Status RetryWhileUnavailable(const std::function<absl::Status()>& attempt) {
  const auto give_up = std::chrono::steady_clock::now() + std::chrono::seconds(3);
  absl::Status status = attempt();
  while (absl::IsUnavailable(status) && std::chrono::steady_clock::now() < give_up) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    status = attempt();
  }
  return status;
}

class RedisStore final : public StateStore {
 public:
  // The router must be connected.
  explicit RedisStore(std::unique_ptr<RedisRouter> router)
      : router_(std::move(router)), partitions_(RedisPartitions(router_->is_cluster())) {}

  absl::Status Open() {
    absl::Status status = RetryWhileUnavailable([this] { return RemoveExpired().status(); });
    return status.ok() ? settings_.WarnOfLosses() : status;
  }

  bool is_shared() const override { return true; }

  absl::Status Apply(std::span<StoreOperation> operations) override {
    // Redis serves nobody else during a script, and is quickest while its input fits the cache.
    constexpr size_t kAtOnce = 512;
    std::vector<std::vector<StoreOperation*>> by_partition(partitions_.size());
    for (StoreOperation& operation : operations) {
      by_partition[RedisPartitionOf(operation.key, partitions_.size())].push_back(&operation);
    }
    // A round has one script for each partition, which keeps the operations on a key in order.
    for (size_t first = 0;; first += kAtOnce) {
      std::vector<Operations> batches;
      std::vector<RedisRequest> requests;
      for (size_t index = 0; index < partitions_.size(); ++index) {
        const Operations all = by_partition[index];
        if (all.size() <= first) continue;
        batches.push_back(all.subspan(first, std::min(kAtOnce, all.size() - first)));
        requests.push_back(ApplyRequest(partitions_[index], batches.back()));
      }
      if (requests.empty()) return absl::OkStatus();
      GRUVE_RETURN_IF_ERROR(router_->Run(requests));
      for (size_t index = 0; index < requests.size(); ++index) {
        GRUVE_RETURN_IF_ERROR(ReadOutcomes(*requests[index].reply, batches[index]));
      }
    }
  }

  absl::StatusOr<Page> List(const std::string& prefix, const std::string& after,
                            int count) override {
    return index_.List(prefix, after, count);
  }
  absl::StatusOr<int64_t> CountRecords(const std::string& prefix) override {
    return index_.CountRecords(prefix);
  }
  absl::StatusOr<Space> MeasureSpace() override { return settings_.MeasureSpace(); }

  absl::StatusOr<int64_t> RemoveExpired() override {
    router_->ForgetPrimaries();
    GRUVE_RETURN_IF_ERROR(settings_.ReadSyncSetting());
    if (router_->is_cluster()) GRUVE_RETURN_IF_ERROR(UpdateEras());
    return index_.RemoveExpired();
  }

  absl::StatusOr<bool> RenewArchive(const std::string& key,
                                    std::chrono::milliseconds lifetime) override {
    return KeepArchive(key, {ArchiveKey(key), std::to_string(lifetime.count())});
  }

  absl::StatusOr<bool> PutArchive(const std::string& key, std::string_view bytes,
                                  std::chrono::milliseconds lifetime) override {
    return KeepArchive(key, {ArchiveKey(key), std::to_string(lifetime.count()), bytes});
  }

  absl::StatusOr<std::optional<std::string>> ReadArchive(const std::string& key) override {
    RedisRequest request = {PartitionOf(key).slot, RedisCommand::Of({"GET", ArchiveKey(key)})};
    GRUVE_RETURN_IF_ERROR(router_->Run({&request, 1}));
    if (request.reply->type == REDIS_REPLY_NIL) return std::nullopt;
    return std::string(TextOf(*request.reply));
  }

 private:
  using Kind = StoreOperation::Kind;
  using Outcome = StoreOperation::Outcome;
  using Operations = std::span<StoreOperation* const>;

  const RedisPartition& PartitionOf(const std::string& key) const {
    return partitions_[RedisPartitionOf(key, partitions_.size())];
  }
  std::string ArchiveKey(const std::string& key) const {
    return PartitionOf(key).archive_prefix + key;
  }

  absl::StatusOr<bool> KeepArchive(const std::string& key,
                                   std::initializer_list<std::string_view> words) {
    RedisRequest request = {PartitionOf(key).slot, ScriptCommand(kRedisKeepArchiveScript, words)};
    GRUVE_RETURN_IF_ERROR(router_->Run({&request, 1}));
    return request.reply->integer == 1;
  }

  // Only the promoted node shows that there was a failover. So an idle partition must note it too,
  // before its slot can be moved to another node.
  absl::Status UpdateEras() {
    std::vector<RedisRequest> requests;
    for (const RedisPartition& partition : partitions_) {
      requests.push_back(ApplyRequest(partition, {}));
      requests.back().is_optional = true;
    }
    return router_->Run(requests);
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

  RedisRequest ApplyRequest(const RedisPartition& partition, Operations operations) const {
    size_t bytes = 0;
    for (const StoreOperation* each : operations) {
      bytes += each->key.size() + each->record.size() + 144;
    }
    const size_t keys = 2 + operations.size();
    RedisCommand command =
        ScriptCommand(kRedisApplyScript, keys, keys + 4 * operations.size() + 1, bytes);
    command.Add(partition.index_key);
    command.Add(partition.era_key);
    for (const StoreOperation* each : operations) command.Add(partition.entry_prefix, each->key);
    for (const StoreOperation* each : operations) AddArguments(*each, command);
    command.Add(settings_.SyncsEachWrite(partition.slot) ? "1" : "0");
    return {partition.slot, std::move(command)};
  }

  static absl::Status ReadOutcomes(const redisReply& reply, Operations operations) {
    if (!IsRedisArray(reply, operations.size())) return StrangeRedisReply();
    for (size_t index = 0; index < operations.size(); ++index) {
      const redisReply& result = *reply.element[index];
      StoreOperation& operation = *operations[index];
      if (result.type == REDIS_REPLY_INTEGER) {
        operation.outcome = static_cast<Outcome>(result.integer);
        continue;
      }
      if (!IsRedisArray(result, 2) || TextOf(*result.element[1]).size() < kRedisHeaderBytes) {
        return StrangeRedisReply();
      }
      const std::string_view entry = TextOf(*result.element[1]);
      if (operation.kind == Kind::kTakeOver &&
          !absl::SimpleHexAtoi(Piece(entry.substr(3, 14)), &operation.epoch)) {
        return StrangeRedisReply();
      }
      operation.outcome = Outcome::kDone;
      operation.lifetime = std::chrono::milliseconds(result.element[0]->integer);
      operation.record = entry.substr(kRedisHeaderBytes);
    }
    return absl::OkStatus();
  }

  const std::unique_ptr<RedisRouter> router_;
  const std::vector<RedisPartition> partitions_;
  RedisIndex index_{*router_, partitions_};
  RedisSettings settings_{*router_, partitions_};
};

}  // namespace

absl::StatusOr<std::unique_ptr<StateStore>> OpenRedisStore(const RedisAddress& address) {
  if (address.uses_tls) GRUVE_RETURN_IF_ERROR(CheckRedisTlsFiles(address.tls_files));
  auto router = std::make_unique<RedisRouter>(address);
  GRUVE_RETURN_IF_ERROR(RetryWhileUnavailable([&router] { return router->Connect(); }));
  auto store = std::make_unique<RedisStore>(std::move(router));
  GRUVE_RETURN_IF_ERROR(store->Open());
  return store;
}

}  // namespace gruve
