// A cache for plans and step runners.

#ifndef GRUVE_GRAPH_LRU_CACHE_H_
#define GRUVE_GRAPH_LRU_CACHE_H_

#include <cstdint>
#include <list>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "gruve/base/mutex.h"

namespace gruve {

// Holds shared, immutable values, and evicts the least recently used once their total cost passes
// the capacity. A value that is still in use survives its eviction. Thread-safe.
template <typename T>
class LruCache {
 public:
  explicit LruCache(int64_t capacity) : capacity_(capacity) {}

  // Returns null if `key` is absent.
  std::shared_ptr<const T> Find(const std::string& key) {
    const MutexLock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  // Returns the cached value, which is not `value` if another thread inserted `key` first.
  std::shared_ptr<const T> Insert(const std::string& key, std::shared_ptr<const T> value,
                                  int64_t cost) {
    const MutexLock lock(mutex_);
    const auto [place, is_new] = index_.try_emplace(key);
    if (!is_new) return place->second->value;
    place->second = entries_.insert(entries_.begin(), {key, value, cost});
    cost_ += cost;
    while (cost_ > capacity_ && entries_.size() > 1) {
      cost_ -= entries_.back().cost;
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
    return value;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const T> value;
    int64_t cost;
  };

  const int64_t capacity_;
  Mutex mutex_;
  // The most recently used entry is first.
  std::list<Entry> entries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, typename std::list<Entry>::iterator> index_
      ABSL_GUARDED_BY(mutex_);
  int64_t cost_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_LRU_CACHE_H_
