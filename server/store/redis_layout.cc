#include "gruve/store/redis_layout.h"

#include <boost/crc.hpp>

namespace gruve {
namespace {

// This is the checksum by which Redis finds a slot.
int Crc16Of(std::string_view text) {
  boost::crc_xmodem_t crc;
  crc.process_bytes(text.data(), text.size());
  return crc.checksum();
}

RedisPartition PartitionUnder(const std::string& prefix, int slot) {
  return {prefix + "sessions", prefix + "era", prefix + "session:", prefix + "model:", slot};
}

}  // namespace

std::vector<RedisPartition> RedisPartitions(bool is_cluster) {
  // More would spread over more primaries, but make each script's batch smaller.
  constexpr int kCount = 64;
  if (!is_cluster) return {PartitionUnder("gruve:", 0)};
  std::vector<RedisPartition> partitions(kCount);
  // A partition's tag is the least number whose slot is in its share of the slots.
  for (int number = 0, found = 0; found < kCount; ++number) {
    const std::string tag = std::to_string(number);
    const int slot = Crc16Of(tag) % kRedisClusterSlots;
    RedisPartition& partition = partitions[slot / (kRedisClusterSlots / kCount)];
    if (!partition.index_key.empty()) continue;
    partition = PartitionUnder("gruve:{" + tag + "}:", slot);
    ++found;
  }
  return partitions;
}

size_t RedisPartitionOf(std::string_view key, size_t partition_count) {
  return partition_count == 1 ? 0 : Crc16Of(key) % partition_count;
}

}  // namespace gruve
