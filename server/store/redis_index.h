// Reads and prunes the sorted sets in which each partition lists its records.

#ifndef GRUVE_STORE_REDIS_INDEX_H_
#define GRUVE_STORE_REDIS_INDEX_H_

#include <span>
#include <string>
#include <vector>

#include "gruve/store/redis_layout.h"
#include "gruve/store/redis_router.h"
#include "gruve/store/state_store.h"

namespace gruve {

// Its members are those of StateStore. Not thread-safe.
class RedisIndex {
 public:
  // Both arguments must outlive it.
  RedisIndex(RedisRouter& router, std::span<const RedisPartition> partitions)
      : router_(router), partitions_(partitions), last_checked_(partitions.size()) {}

  absl::StatusOr<StateStore::Page> List(const std::string& prefix, const std::string& after,
                                        int count);
  absl::StatusOr<int64_t> CountRecords(const std::string& prefix);
  // Redis removes the entries by itself, which leaves their keys in the index. Each call looks at a
  // fixed share of the index, so it keeps up with any rate of new keys, and at more while it finds
  // many to drop.
  absl::StatusOr<int64_t> RemoveExpired();

 private:
  // Some consecutive keys of one partition's index.
  struct Window {
    size_t partition;
    // The exclusive bounds. These and `keys` are without the partition's prefix.
    std::string after;
    std::string before;
    std::vector<std::string> keys;
    int64_t index_size = 0;
  };

  absl::Status ReadWindows(std::span<Window> windows, int64_t count);
  // Drops the windows' expired keys, and returns how many each had.
  absl::StatusOr<std::vector<int64_t>> Prune(std::span<const Window> windows);

  RedisRouter& router_;
  const std::span<const RedisPartition> partitions_;
  // For each partition, the last key that RemoveExpired has looked at.
  std::vector<std::string> last_checked_;
};

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_INDEX_H_
