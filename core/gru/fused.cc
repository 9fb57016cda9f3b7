// The fused engine. A pass is cut into groups of sequences, or a wide layer into slices of units.
// No sum or gate looks at another row or unit, so neither changes a result.

#include <algorithm>
#include <limits>

#include "gruve/gru/engines.h"
#include "gruve/gru/fused_group.h"
#include "gruve/tensor/denormals.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Fewer rows than this wait for their weights, and take as long as this many.
constexpr int64_t kRowsAtFullSpeed = 4;
// The multiply-adds of one slice's step that make up for the threads' meeting after it.
constexpr int64_t kLeastSliceWork = 350'000;
constexpr int64_t kNoMatmuls = std::numeric_limits<int64_t>::max();

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

class FusedLayer final : public GruLayer {
 public:
  // Passes of `least_matmul_rows` sequences or more use the cell's matmuls.
  FusedLayer(FusedCell fused, int64_t least_matmul_rows)
      : fused_(std::move(fused)), least_matmul_rows_(least_matmul_rows) {}

  absl::Status Run(const GruPass& pass, Scratch& scratch) const override {
    GRUVE_RETURN_IF_ERROR(CheckPass(fused_.cell, pass));
    const int64_t count = pass.input.size(0) * pass.input.size(2);
    if (count == 0) return absl::OkStatus();
    const FlushDenormals flush;
    const int64_t threads = scratch.team() != nullptr ? ThreadsWorthWaking(pass, count) : 1;
    if (threads == 1 && count <= kGroupRows) {
      const bool matmuls = count >= least_matmul_rows_;
      if (count * pass.input.size(1) == 1 && !matmuls && RunLoneFrame(fused_, pass))
        return absl::OkStatus();
      return RunFusedGroup(fused_, pass, {0, count, matmuls}, scratch);
    }
    return RunInParts(pass, count, threads, scratch);
  }

  Engine EngineFor(int64_t /*frames*/, int64_t batch) const override {
    return batch >= least_matmul_rows_ ? Engine::kOneDnn : Engine::kFused;
  }

 private:
  int64_t ThreadsWorthWaking(const GruPass& pass, int64_t count) const {
    const double work = static_cast<double>(WeightCount(fused_.cell)) *
                        std::max(count, kRowsAtFullSpeed) * pass.input.size(1);
    return static_cast<int64_t>(std::clamp<double>(work / Crew::kLeastWork, 1, Crew::kMaxMembers));
  }

  absl::Status RunInParts(const GruPass& pass, int64_t count, int64_t threads,
                          Scratch& scratch) const {
    const bool matmuls = count >= least_matmul_rows_;
    const int64_t slices =
        matmuls || count > kGroupRows
            ? 1
            : WeightCount(fused_.cell) / 2 * std::max(count, kRowsAtFullSpeed) / kLeastSliceWork;
    Crew crew(scratch, std::min(threads, std::max(slices, count)));
    // Slices read each weight once between them, where every group reads them all.
    if (crew.size() > 1 && slices >= crew.size() && count < 4 * kRowsAtFullSpeed * crew.size()) {
      return RunFusedGroup(fused_, pass, {.first = 0, .count = count, .crew = &crew}, scratch);
    }
    // Groups are of even sizes, and as many for each member. oneDNN's last bits may depend on the
    // size, so there the crew has no say in it.
    const int64_t members = matmuls ? 1 : crew.size();
    int64_t rows = DivideUp(count, DivideUp(count, kGroupRows * members) * members);
    if (rows > 8) rows = DivideUp(rows, 8) * 8;
    return crew.ForEach(DivideUp(count, rows), [&](int64_t part, int /*member*/, Scratch& own) {
      const int64_t first = part * rows;
      return RunFusedGroup(fused_, pass, {first, std::min(rows, count - first), matmuls}, own);
    });
  }

  FusedCell fused_;
  int64_t least_matmul_rows_;
};

}  // namespace

PackedLayer PackFusedLayer(const GruCell& cell, const GruWeights& weights, Precision precision) {
  GRUVE_ASSIGN_OR_RETURN(FusedCell fused, FusedCell::Pack(cell, weights, precision));
  return std::make_unique<FusedLayer>(std::move(fused), kNoMatmuls);
}

PackedLayer PackMatmulLayer(const GruCell& cell, const GruWeights& weights, int64_t least_rows,
                            OneDnnMatmul::Operands operands) {
  GRUVE_ASSIGN_OR_RETURN(FusedCell fused, FusedCell::Pack(cell, weights, Precision::kBFloat16));
  if (!fused.AddMatmuls(weights, operands)) least_rows = kNoMatmuls;
  return std::make_unique<FusedLayer>(std::move(fused), least_rows);
}

}  // namespace gruve
