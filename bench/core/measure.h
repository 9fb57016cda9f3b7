// The measurements of gruve-bench-core. The things compared take short turns, so that changes in
// the machine's speed affect them all alike.

#ifndef GRUVE_BENCH_CORE_MEASURE_H_
#define GRUVE_BENCH_CORE_MEASURE_H_

#include <array>
#include <cstdint>

#include "absl/status/statusor.h"

namespace gruve {

// A reset-after GRU, or an LSTM without peepholes or a projection.
enum class BenchCell : uint8_t { kGru, kLstm };

// A layer with biases, and as many inputs as units.
struct BenchShape {
  int64_t size;
  int64_t batch;
  int64_t steps;
};

enum Contender {
  kBareOneDnn,
  kAutoEngine,
  kFusedEngine,
  kOneDnnEngine,
  kFusedBFloat16,
  kAutoBFloat16,
  kAutoInt8,
  kOneDnnInt8,
  kContenderCount
};
inline constexpr std::array<const char*, kContenderCount> kContenderNames = {
    "bare_onednn", "auto", "fused", "onednn", "fused_bf16", "bf16", "int8", "onednn_int8"};

struct Timing {
  double median_us;
  double spread;  // The interquartile range, as a share of the median.
};

struct Measurement {
  BenchShape shape;
  std::array<Timing, kContenderCount> timings;
  const char* auto_engine;
  double speedup;  // The median, over rounds, of bare oneDNN's time divided by auto's.
  double peak_gflops;
  double share_of_peak;  // The share that auto reaches, counting only the matrix products.
  const char* bf16_engine;
  double bf16_vs_f32;  // The bf16 and int8 figures are all for the auto engine.
  double int8_vs_f32;
  double onednn_int8_vs_f32;  // With VNNI or AMX, this has inputs of 8 bits.
  float bf16_error;           // The largest difference from bare oneDNN's results.
  float int8_error;
};

struct ThreadScaling {
  BenchShape shape;
  Timing alone;
  Timing together;
  double speedup;  // The median of the rounds' ratios.
};

// Times the contenders and the FMA peak in short turns, by this thread's CPU time. It is an error
// if their results disagree.
absl::StatusOr<Measurement> Measure(BenchCell kind, const BenchShape& shape);

// Times auto on one thread and on `threads` in turns, by the wall clock. It is an error if their
// results differ at all.
absl::StatusOr<ThreadScaling> MeasureThreads(BenchCell kind, const BenchShape& shape, int threads);

}  // namespace gruve

#endif  // GRUVE_BENCH_CORE_MEASURE_H_
