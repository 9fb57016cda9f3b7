#include "gruve/gru/fused_cell.h"

#include <algorithm>
#include <span>

#include "gruve/gru/engines.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A StepKernel reads a panel again for every few rows, so the panel must fit the L2 cache.
constexpr int64_t kMaxStepPanelFloats = int64_t{64} << 10;
// The hidden weights of a smaller layer stay in the L1 cache, so a sweep would gain nothing.
constexpr int64_t kMinSplitUnits = 56;

// Calls visit(matrix, its gates' weights, their biases) for each matrix that the cell has.
template <typename Visit>
absl::Status ForEachMatrix(FusedCell& fused, const GruWeights& weights, const Visit& visit) {
  const std::span<const Tensor> hidden(weights.hidden);
  const std::span<const Tensor> biases(weights.hidden_bias);
  GRUVE_RETURN_IF_ERROR(visit(fused.input, weights.input, weights.input_bias));
  if (fused.cell.reset == ResetForm::kAfter) return visit(fused.hidden, hidden, biases);
  GRUVE_RETURN_IF_ERROR(visit(fused.hidden, hidden.first(2), biases.first(2)));
  return visit(fused.candidate, hidden.last(1), biases.last(1));
}

// Replaces the hidden matrices with copies in the row order that StepPanels::split describes.
absl::Status ReverseUpperRows(int64_t lanes, GruWeights& weights) {
  for (Tensor& matrix : weights.hidden) {
    GRUVE_ASSIGN_OR_RETURN(matrix, CopyOf(matrix));
    const int64_t units = matrix.size(0);
    const int64_t block = kBlockPanels * lanes;
    for (int64_t first = 0; first + block < units; first += block) {
      float* columns = matrix.data<float>() + first;
      for (int64_t low = first + block, high = units - 1; low < high; ++low, --high) {
        std::swap_ranges(columns + low * units, columns + low * units + block,
                         columns + high * units);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<FusedCell> FusedCell::Pack(const GruCell& cell, const GruWeights& weights,
                                          Precision precision) {
  if (precision != Precision::kFloat32 && FitsL1(cell)) {
    // These weights fit the cache as float32, so a narrower type would only add conversions.
    GRUVE_ASSIGN_OR_RETURN(const GruWeights rounded, RoundedTo(precision, weights));
    return Pack(cell, rounded, Precision::kFloat32);
  }
  const int64_t lanes = BestDotKernel().lanes;
  StepKernel* const step = BestStepKernel(precision);
  const bool steps =
      step != nullptr && cell.reset == ResetForm::kAfter && HasStandardGates(cell) &&
      (cell.input_size + cell.hidden_size) * kPanelVectors * lanes <= kMaxStepPanelFloats;
  const bool split = steps && cell.hidden_size >= kMinSplitUnits;
  GruWeights ordered = weights;
  if (split) GRUVE_RETURN_IF_ERROR(ReverseUpperRows(lanes, ordered));

  FusedCell fused = {.cell = cell, .gates = BestGateKernel(cell)};
  GRUVE_RETURN_IF_ERROR(ForEachMatrix(fused, ordered,
                                      [&](FusedMatrix& matrix, std::span<const Tensor> gates,
                                          std::span<const Tensor> biases) -> absl::Status {
                                        matrix.gates = std::ssize(gates);
                                        GRUVE_ASSIGN_OR_RETURN(
                                            matrix.panels, Panels::Pack(gates, biases, precision));
                                        return absl::OkStatus();
                                      }));
  fused.width = fused.input.panels.width() / kGateCount;
  if (steps) {
    fused.step = step;
    if (precision == Precision::kFloat32) fused.tiny_step = BestTinyStepKernel(cell);
    fused.step_panels = {fused.input.panels.view(), fused.hidden.panels.view(), split};
    if (split) fused.sweep = BestSweepKernel(precision);
  }
  return fused;
}

bool FusedCell::AddMatmuls(const GruWeights& weights, OneDnnMatmul::Operands operands) {
  const absl::Status status = ForEachMatrix(
      *this, weights,
      [&](FusedMatrix& matrix, std::span<const Tensor> gates,
          std::span<const Tensor> biases) -> absl::Status {
        GRUVE_ASSIGN_OR_RETURN(
            matrix.matmul, OneDnnMatmul::Create(gates, biases, matrix.panels.lanes(), operands));
        matmul_bytes = std::max(matmul_bytes, matrix.matmul->scratch_bytes());
        // The check needs fresh panels, because the cell's own may have the split row order.
        GRUVE_ASSIGN_OR_RETURN(const Panels plain,
                               Panels::Pack(gates, biases, Precision::kBFloat16));
        return CheckAgreement(*matrix.matmul, plain);
      });
  if (status.ok()) return true;
  for (FusedMatrix* matrix : {&input, &hidden, &candidate}) matrix->matmul.reset();
  matmul_bytes = 0;
  return false;
}

}  // namespace gruve
