// What each primary's settings and memory mean for the store.

#ifndef GRUVE_STORE_REDIS_SETTINGS_H_
#define GRUVE_STORE_REDIS_SETTINGS_H_

#include <chrono>
#include <map>
#include <set>
#include <span>
#include <string>

#include "gruve/store/redis_layout.h"
#include "gruve/store/redis_router.h"
#include "gruve/store/state_store.h"

namespace gruve {

// Not thread-safe.
class RedisSettings {
 public:
  // Both arguments must outlive it.
  RedisSettings(RedisRouter& router, std::span<const RedisPartition> partitions)
      : router_(router), partitions_(partitions) {}

  // Reads appendfsync. Lua scripts cannot call CONFIG GET, and some operators disable it entirely.
  absl::Status ReadSyncSetting();
  // Returns whether the primary of a slot had shown appendfsync always.
  bool SyncsEachWrite(int slot) const { return syncing_.contains(router_.PrimaryOf(slot)); }
  // Logs a warning for each setting that can lose sessions.
  absl::Status WarnOfLosses();
  absl::StatusOr<StateStore::Space> MeasureSpace();

 private:
  struct Answer {
    // How many partitions the primary has.
    int64_t partitions = 0;
    RedisReply reply{nullptr, freeReplyObject};
  };

  // Returns the answer of each primary, by its address.
  absl::StatusOr<std::map<std::string, Answer>> AskEachPrimary(const RedisCommand& command);

  RedisRouter& router_;
  const std::span<const RedisPartition> partitions_;
  std::set<std::string> syncing_;
  std::chrono::steady_clock::time_point reads_setting_at_;
};

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_SETTINGS_H_
