// Counters and histograms for metrics. All are thread-safe, and take no lock.

#ifndef GRUVE_SCHEDULER_COUNTERS_H_
#define GRUVE_SCHEDULER_COUNTERS_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>

namespace gruve {

class Counter {
 public:
  void Add(int64_t count = 1) { value_.fetch_add(count, std::memory_order_relaxed); }
  int64_t value() const { return value_.load(std::memory_order_relaxed); }

 private:
  std::atomic<int64_t> value_ = 0;
};

// A histogram whose bounds double from `kFirstBound`. The last bucket has no bound.
template <int64_t kFirstBound, int kBounds>
class DoublingHistogram {
 public:
  static constexpr int kBuckets = kBounds + 1;
  // Returns the largest value that belongs in `bucket`, which must not be the last.
  static constexpr int64_t Bound(int bucket) { return kFirstBound << bucket; }

  void Add(int64_t value, int64_t times = 1) {
    const auto multiple = static_cast<uint64_t>(std::max<int64_t>(value - 1, 0) / kFirstBound);
    buckets_[std::min<int>(std::bit_width(multiple), kBounds)].Add(times);
    sum_.Add(value * times);
  }

  // Returns the count of this bucket alone, without those below it.
  int64_t count(int bucket) const { return buckets_[bucket].value(); }
  int64_t count() const {
    int64_t total = 0;
    for (const Counter& bucket : buckets_) total += bucket.value();
    return total;
  }
  int64_t sum() const { return sum_.value(); }

 private:
  std::array<Counter, kBuckets> buckets_;
  Counter sum_;
};

// From 4 microseconds to 8 seconds.
using NanosecondHistogram = DoublingHistogram<4000, 22>;

// The metrics of one model. A request is one Infer, or one message of steps.
struct ModelCounters {
  void CountRequest(bool ok) {
    requests.Add();
    if (!ok) errors.Add();
  }

  // The sessions in memory, so it also falls.
  Counter sessions;
  Counter requests;
  Counter errors;
  // For each request that ran: the wait for its batch, and the time that the batch took.
  NanosecondHistogram queue;
  NanosecondHistogram compute;
  DoublingHistogram<1, 13> batch_rows;
};

}  // namespace gruve

#endif  // GRUVE_SCHEDULER_COUNTERS_H_
