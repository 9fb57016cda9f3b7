#include "gruve/store/redis_settings.h"

#include <algorithm>
#include <charconv>

#include "gruve/log/log.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns the value of a field of INFO, or an empty view.
std::string_view InfoField(const redisReply& info, const char* name) {
  const std::string_view text = TextOf(info);
  const std::string start = absl::StrCat("\n", name, ":");
  const size_t found = text.find(start);
  if (found == std::string_view::npos) return "";
  const std::string_view rest = text.substr(found + start.size());
  return rest.substr(0, rest.find('\r'));
}

int64_t InfoNumber(const redisReply& info, const char* name) {
  const std::string_view text = InfoField(info, name);
  int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

absl::StatusOr<std::map<std::string, RedisSettings::Answer>> RedisSettings::AskEachPrimary(
    const RedisCommand& command) {
  std::map<std::string, Answer> answers;
  std::vector<std::string> asked;
  std::vector<RedisRequest> requests;
  for (const RedisPartition& partition : partitions_) {
    const std::string primary = router_.PrimaryOf(partition.slot);
    if (answers[primary].partitions++ > 0) continue;
    asked.push_back(primary);
    requests.push_back({partition.slot, command});
  }
  GRUVE_RETURN_IF_ERROR(router_.Run(requests));
  for (size_t index = 0; index < asked.size(); ++index) {
    answers[asked[index]].reply = std::move(requests[index].reply);
  }
  return answers;
}

absl::Status RedisSettings::ReadSyncSetting() {
  const auto now = std::chrono::steady_clock::now();
  if (now < reads_setting_at_) return absl::OkStatus();
  const auto answers = AskEachPrimary(RedisCommand::Of({"CONFIG", "GET", "appendfsync"}));
  if (absl::IsUnavailable(answers.status())) return answers.status();
  syncing_.clear();
  if (!answers.ok()) {
    // If Redis refuses CONFIG GET, wait before asking again: each refusal costs a reconnection.
    reads_setting_at_ = now + std::chrono::minutes(1);
    return absl::OkStatus();
  }
  for (const auto& [primary, answer] : *answers) {
    if (IsRedisArray(*answer.reply, 2) && TextOf(*answer.reply->element[1]) == "always") {
      syncing_.insert(primary);
    }
  }
  return absl::OkStatus();
}

absl::Status RedisSettings::WarnOfLosses() {
  GRUVE_ASSIGN_OR_RETURN(const auto answers, AskEachPrimary(RedisCommand::Of({"INFO"})));
  for (const auto& [primary, answer] : answers) {
    const std::string name = "Redis at " + primary;
    const redisReply& info = *answer.reply;
    if (InfoNumber(info, "aof_enabled") != 1) {
      LogWarning(name + " has no append-only file, so sessions will not survive its restart; " +
                 "set appendonly yes and appendfsync always");
    } else if (!syncing_.contains(primary)) {
      LogWarning(name + " does not show that it syncs each write, so Triton sequences will fail " +
                 "after its restart; set appendfsync always, and allow CONFIG GET");
    }
    if (InfoNumber(info, "maxmemory") != 0 && InfoField(info, "maxmemory_policy") != "noeviction") {
      LogWarning(name + " evicts keys when it is full, which loses sessions; " +
                 "set maxmemory-policy noeviction");
    }
  }
  return absl::OkStatus();
}

// Entries spread evenly over the partitions, so the primary with least room for each decides.
absl::StatusOr<StateStore::Space> RedisSettings::MeasureSpace() {
  GRUVE_ASSIGN_OR_RETURN(const auto answers, AskEachPrimary(RedisCommand::Of({"INFO", "memory"})));
  StateStore::Space space = {.free = StateStore::Space::kUnlimited};
  for (const auto& [primary, answer] : answers) {
    const int64_t used = InfoNumber(*answer.reply, "used_memory");
    int64_t most = InfoNumber(*answer.reply, "maxmemory");
    if (most == 0) most = InfoNumber(*answer.reply, "total_system_memory");
    space.used += used;
    if (most == 0) continue;
    const int64_t for_each = std::max<int64_t>(most - used, 0) / answer.partitions;
    space.free = std::min(space.free, for_each * std::ssize(partitions_));
  }
  return space;
}

}  // namespace gruve
