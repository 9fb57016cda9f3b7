// The fused engine, and how it shares a pass among threads: by groups of sequences or, in a wide
// layer, by slices of units. No result depends on that choice, since each sum is computed whole.

#include <algorithm>
#include <limits>

#include "gruve/recurrent/engines.h"
#include "gruve/recurrent/fused_group.h"
#include "gruve/tensor/denormals.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Fewer rows than this are limited by memory bandwidth, and take as long as this many.
constexpr int64_t kRowsAtFullSpeed = 4;
// A slice needs this many multiply-adds per step to pay for synchronising the threads after it.
constexpr int64_t kMinSliceWork = 350'000;
constexpr int64_t kNoMatmuls = std::numeric_limits<int64_t>::max();

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

class FusedLayer final : public RecurrentLayer {
 public:
  // Passes of `min_matmul_rows` sequences or more use the cell's matmuls.
  FusedLayer(FusedCell fused, int64_t min_matmul_rows)
      : fused_(std::move(fused)), min_matmul_rows_(min_matmul_rows) {}

  absl::Status Run(const RecurrentPass& pass, Scratch& scratch) const override {
    GRUVE_RETURN_IF_ERROR(CheckPass(fused_.shape, pass));
    const int64_t count = pass.input.size(0) * pass.input.size(2);
    if (count == 0) return absl::OkStatus();
    const FlushDenormals flush;
    const int64_t max_threads = scratch.team() != nullptr ? ThreadsWorthWaking(pass, count) : 1;
    if (max_threads == 1 && count <= kGroupRows) {
      const bool matmuls = count >= min_matmul_rows_;
      if (count * pass.input.size(1) == 1 && !matmuls && RunLoneFrame(fused_, pass))
        return absl::OkStatus();
      return RunFusedGroup(fused_, pass, {0, count, matmuls}, scratch);
    }
    return RunInParts(pass, count, max_threads, scratch);
  }

  Engine EngineFor(int64_t /*frames*/, int64_t batch) const override {
    return batch >= min_matmul_rows_ ? Engine::kOneDnn : Engine::kFused;
  }

 private:
  int64_t ThreadsWorthWaking(const RecurrentPass& pass, int64_t count) const {
    const double work = static_cast<double>(fused_.shape.WeightCount()) *
                        std::max(count, kRowsAtFullSpeed) * pass.input.size(1);
    return static_cast<int64_t>(
        std::clamp<double>(work / BorrowedThreads::kMinPartWork, 1, BorrowedThreads::kMaxThreads));
  }

  absl::Status RunInParts(const RecurrentPass& pass, int64_t count, int64_t max_threads,
                          Scratch& scratch) const {
    const bool matmuls = count >= min_matmul_rows_;
    const int64_t slices =
        matmuls || count > kGroupRows
            ? 1
            : fused_.shape.WeightCount() / 2 * std::max(count, kRowsAtFullSpeed) / kMinSliceWork;
    BorrowedThreads threads(scratch, std::min(max_threads, std::max(slices, count)));
    // With slices, each weight is read by one thread. With groups, every thread reads them all.
    if (threads.size() > 1 && slices >= threads.size() &&
        count < 4 * kRowsAtFullSpeed * threads.size()) {
      return RunFusedGroup(fused_, pass, {.first = 0, .count = count, .threads = &threads},
                           scratch);
    }
    // Groups have similar sizes, and each thread gets the same number of them. The last bits of
    // oneDNN's results may depend on the size, so with matmuls it ignores the number of threads.
    const int64_t sharers = matmuls ? 1 : threads.size();
    int64_t rows = DivideUp(count, DivideUp(count, kGroupRows * sharers) * sharers);
    if (rows > 8) rows = DivideUp(rows, 8) * 8;
    return threads.ForEach(DivideUp(count, rows), [&](int64_t part, int /*thread*/, Scratch& own) {
      const int64_t first = part * rows;
      return RunFusedGroup(fused_, pass, {first, std::min(rows, count - first), matmuls}, own);
    });
  }

  FusedCell fused_;
  int64_t min_matmul_rows_;
};

}  // namespace

PackedLayer PackFusedLayer(const CellDefinition& cell, Precision precision) {
  GRUVE_ASSIGN_OR_RETURN(FusedCell fused, FusedCell::Pack(cell, precision));
  return std::make_unique<FusedLayer>(std::move(fused), kNoMatmuls);
}

PackedLayer PackMatmulLayer(const CellDefinition& cell, Precision precision, int64_t min_rows,
                            OneDnnMatmul::Operands operands) {
  GRUVE_ASSIGN_OR_RETURN(FusedCell fused, FusedCell::Pack(cell, precision));
  if (!fused.AddMatmuls(cell, precision, operands)) min_rows = kNoMatmuls;
  return std::make_unique<FusedLayer>(std::move(fused), min_rows);
}

}  // namespace gruve
