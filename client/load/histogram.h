// The load generator's histogram of latencies.

#ifndef GRUVE_LOAD_HISTOGRAM_H_
#define GRUVE_LOAD_HISTOGRAM_H_

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <vector>

namespace gruve {

// Counts latencies in buckets 0.4% wide, so a long run takes no more memory than a short one.
class LatencyHistogram {
 public:
  void Add(std::chrono::nanoseconds latency, int64_t count) {
    const double nanos = std::max(static_cast<double>(latency.count()), 1.0);
    const auto bucket = static_cast<size_t>(std::log(nanos) / kBucketWidth);
    if (bucket >= buckets_.size()) buckets_.resize(bucket + 1);
    buckets_[bucket] += count;
    total_ += count;
  }

  void Merge(const LatencyHistogram& other) {
    buckets_.resize(std::max(buckets_.size(), other.buckets_.size()));
    for (size_t i = 0; i < other.buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
    total_ += other.total_;
  }

  // Returns the least latency that `fraction` of those added do not exceed, or 0 if none were.
  double QuantileMicros(double fraction) const {
    const auto rank =
        std::max<int64_t>(std::llround(std::ceil(fraction * static_cast<double>(total_))), 1);
    int64_t seen = 0;
    for (size_t i = 0; i < buckets_.size(); ++i) {
      seen += buckets_[i];
      if (seen >= rank) return std::exp((static_cast<double>(i) + 0.5) * kBucketWidth) / 1000;
    }
    return 0;
  }

 private:
  // The logarithm of the ratio between a bucket's ends.
  static constexpr double kBucketWidth = 0.004;

  std::vector<int64_t> buckets_;
  int64_t total_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_LOAD_HISTOGRAM_H_
