#include "gruve/store/redis_index.h"

#include <algorithm>
#include <charconv>
#include <numeric>

#include "gruve/store/redis_script_command.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

std::string ExclusiveBound(const RedisPartition& partition, const std::string& key) {
  return absl::StrCat("(", partition.entry_prefix, key);
}

// Adds nothing if the record has expired.
absl::Status AddListed(const std::string& key, const redisReply& row, StateStore::Page& page) {
  if (!IsRedisArray(row, 2)) return StrangeRedisReply();
  const std::string_view entry = TextOf(*row.element[1]);
  // The session may have ended since its key was read from the index.
  if (entry.size() < kRedisHeaderBytes || entry[0] == 'C' || entry[0] == 'X') {
    return absl::OkStatus();
  }
  StateStore::Listed& listed = page.records.emplace_back();
  listed.key = key;
  std::from_chars(&entry[3], &entry[17], listed.epoch, 16);
  listed.lifetime = std::chrono::milliseconds(row.element[0]->integer);
  listed.head = entry.substr(kRedisHeaderBytes);
  return absl::OkStatus();
}

}  // namespace

absl::Status RedisIndex::ReadWindows(std::span<Window> windows, int64_t count) {
  std::vector<RedisRequest> requests;
  for (const Window& window : windows) {
    const RedisPartition& partition = partitions_[window.partition];
    requests.push_back(
        {partition.slot,
         ScriptCommand(kRedisIndexWindowScript,
                       {partition.index_key, ExclusiveBound(partition, window.after),
                        ExclusiveBound(partition, window.before), std::to_string(count)})});
  }
  GRUVE_RETURN_IF_ERROR(router_.Run(requests));
  for (size_t index = 0; index < windows.size(); ++index) {
    const redisReply& reply = *requests[index].reply;
    if (!IsRedisArray(reply, 2)) return StrangeRedisReply();
    Window& window = windows[index];
    const std::string& prefix = partitions_[window.partition].entry_prefix;
    window.index_size = reply.element[0]->integer;
    for (const redisReply* key : ElementsOf(*reply.element[1])) {
      if (!TextOf(*key).starts_with(prefix)) return StrangeRedisReply();
      window.keys.emplace_back(TextOf(*key).substr(prefix.size()));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<StateStore::Page> RedisIndex::List(const std::string& prefix,
                                                  const std::string& after, int count) {
  std::vector<Window> windows;
  for (size_t index = 0; index < partitions_.size(); ++index) {
    windows.push_back({index, std::max(prefix, after), EndOfPrefix(prefix)});
  }
  // Keys are spread evenly, so twice a partition's share of the page is nearly always enough.
  const int64_t each = std::min<int64_t>(count, 2 * (count / std::ssize(partitions_) + 4));
  GRUVE_RETURN_IF_ERROR(ReadWindows(windows, each));

  // The page must end where the first partition that may have more keys does.
  StateStore::Page page;
  std::vector<std::string_view> keys;
  const auto end_by = [&page](std::string_view key) {
    if (page.last_key.empty() || key < page.last_key) page.last_key = key;
  };
  for (const Window& window : windows) {
    if (std::ssize(window.keys) == each) end_by(window.keys.back());
    keys.insert(keys.end(), window.keys.begin(), window.keys.end());
  }
  std::ranges::sort(keys);
  if (std::ssize(keys) >= count) end_by(keys[count - 1]);
  for (Window& window : windows) {
    std::erase_if(window.keys, [&page](const std::string& key) {
      return !page.last_key.empty() && key > page.last_key;
    });
  }
  std::erase_if(windows, [](const Window& window) { return window.keys.empty(); });

  std::vector<RedisRequest> requests;
  for (const Window& window : windows) {
    const RedisPartition& partition = partitions_[window.partition];
    RedisCommand command =
        ScriptCommand(kRedisHeadsScript, window.keys.size(), window.keys.size() + 1);
    for (const std::string& key : window.keys) command.Add(partition.entry_prefix, key);
    command.Add(std::to_string(kRedisHeaderBytes + StateStore::kHeadBytes - 1));
    requests.push_back({partition.slot, std::move(command)});
  }
  GRUVE_RETURN_IF_ERROR(router_.Run(requests));
  for (size_t index = 0; index < windows.size(); ++index) {
    const redisReply& rows = *requests[index].reply;
    if (!IsRedisArray(rows, windows[index].keys.size())) return StrangeRedisReply();
    for (size_t row = 0; row < rows.elements; ++row) {
      GRUVE_RETURN_IF_ERROR(AddListed(windows[index].keys[row], *rows.element[row], page));
    }
  }
  std::ranges::sort(page.records, {}, &StateStore::Listed::key);
  return page;
}

absl::StatusOr<int64_t> RedisIndex::CountRecords(const std::string& prefix) {
  std::vector<RedisRequest> requests;
  for (const RedisPartition& partition : partitions_) {
    requests.push_back(
        {partition.slot,
         RedisCommand::Of({"ZLEXCOUNT", partition.index_key, ExclusiveBound(partition, prefix),
                           ExclusiveBound(partition, EndOfPrefix(prefix))})});
  }
  GRUVE_RETURN_IF_ERROR(router_.Run(requests));
  int64_t count = 0;
  for (const RedisRequest& request : requests) count += request.reply->integer;
  return count;
}

absl::StatusOr<std::vector<int64_t>> RedisIndex::Prune(std::span<const Window> windows) {
  std::vector<RedisRequest> requests;
  for (const Window& window : windows) {
    const RedisPartition& partition = partitions_[window.partition];
    const size_t keys = 1 + window.keys.size();
    RedisCommand command = ScriptCommand(kRedisPruneIndexScript, keys, keys);
    command.Add(partition.index_key);
    for (const std::string& key : window.keys) command.Add(partition.entry_prefix, key);
    // Pruning can wait for a slot that is being moved, and must not delay other slots' writes.
    requests.push_back(
        {.slot = partition.slot, .command = std::move(command), .is_optional = true});
  }
  GRUVE_RETURN_IF_ERROR(router_.Run(requests));
  std::vector<int64_t> dropped(requests.size());
  std::ranges::transform(requests, dropped.begin(), [](const RedisRequest& request) {
    return request.reply ? request.reply->integer : 0;
  });
  return dropped;
}

absl::StatusOr<int64_t> RedisIndex::RemoveExpired() {
  constexpr int64_t kCallsAPass = 16;
  constexpr int64_t kMaxExtraWindows = 32;
  const int64_t width = std::max<int64_t>(1000 / std::ssize(partitions_), 100);
  std::vector<int64_t> sizes(partitions_.size());
  std::vector<size_t> unfinished(partitions_.size());
  std::iota(unfinished.begin(), unfinished.end(), 0);
  for (int64_t round = 1; !unfinished.empty(); ++round) {
    std::vector<Window> windows;
    for (const size_t partition : std::exchange(unfinished, {})) {
      windows.push_back({partition, std::exchange(last_checked_[partition], ""), EndOfPrefix("")});
    }
    GRUVE_RETURN_IF_ERROR(ReadWindows(windows, width));
    for (const Window& window : windows) sizes[window.partition] = window.index_size;
    std::erase_if(windows, [](const Window& window) { return window.keys.empty(); });
    GRUVE_ASSIGN_OR_RETURN(const std::vector<int64_t> dropped, Prune(windows));
    for (size_t index = 0; index < windows.size(); ++index) {
      const Window& window = windows[index];
      const int64_t size = sizes[window.partition] -= dropped[index];
      if (std::ssize(window.keys) < width) continue;
      last_checked_[window.partition] = window.keys.back();
      const bool found_many = dropped[index] >= width / 4;
      if (round <= size / kCallsAPass / width + (found_many ? kMaxExtraWindows : 0)) {
        unfinished.push_back(window.partition);
      }
    }
  }
  return std::reduce(sizes.begin(), sizes.end());
}

}  // namespace gruve
