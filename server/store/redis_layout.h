// The names of the store's keys in Redis.

#ifndef GRUVE_STORE_REDIS_LAYOUT_H_
#define GRUVE_STORE_REDIS_LAYOUT_H_

#include <string>
#include <string_view>
#include <vector>

namespace gruve {

inline constexpr int kRedisClusterSlots = 16384;

// A share of the entries and archives, with an index and an era of its own. A script may touch only
// keys of one cluster slot, so all the keys of a partition have the same hash tag.
struct RedisPartition {
  std::string index_key;
  std::string era_key;
  std::string entry_prefix;
  std::string archive_prefix;
  int slot = 0;
};

// Returns one partition, or for a cluster 64 whose slots are evenly spread. Stored data depends on
// these two functions, so their results must never change.
std::vector<RedisPartition> RedisPartitions(bool is_cluster);
size_t RedisPartitionOf(std::string_view key, size_t partition_count);

}  // namespace gruve

#endif  // GRUVE_STORE_REDIS_LAYOUT_H_
