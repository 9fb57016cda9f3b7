#include "gruve/recurrent/fused_cell.h"

#include <algorithm>
#include <span>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A StepKernel reads a panel again for every few rows, so the panel must fit the L2 cache.
// This limits the floats of each gate in a panel.
constexpr int64_t kMaxStepGateFloats = (int64_t{64} << 10) / 3;
// This many float32 weights fit a core's L1 cache.
constexpr int64_t kMaxL1Weights = 8192;
// The hidden weights of a smaller layer stay in the L1 cache, so a sweep would gain nothing.
constexpr int64_t kMinSplitUnits = 56;

// Calls visit(matrix, its gates' weights, their biases) for each matrix that the cell has.
template <typename Visit>
absl::Status ForEachMatrix(FusedCell& fused, const GateWeights& weights, bool last_gate_is_late,
                           const Visit& visit) {
  const std::span<const Tensor> hidden(weights.hidden);
  const std::span<const Tensor> biases(weights.hidden_bias);
  GRUVE_RETURN_IF_ERROR(visit(fused.input, weights.input, weights.input_bias));
  if (last_gate_is_late) {
    const size_t early = hidden.size() - 1;
    GRUVE_RETURN_IF_ERROR(visit(fused.hidden, hidden.first(early), biases.first(early)));
    return visit(fused.late, hidden.last(1), biases.last(1));
  }
  GRUVE_RETURN_IF_ERROR(visit(fused.hidden, hidden, biases));
  if (!weights.projection.IsDefined()) return absl::OkStatus();
  const Tensor no_bias;
  return visit(fused.late, {&weights.projection, 1}, {&no_bias, 1});
}

// Replaces the hidden matrices with copies in the row order that StepPanels::split describes.
absl::Status ReverseUpperRows(int64_t lanes, GateWeights& weights) {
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

absl::StatusOr<FusedCell> FusedCell::Pack(const CellDefinition& cell, Precision precision) {
  const CellShape& shape = cell.shape;
  FusedCell fused = {.shape = shape, .fits_l1 = shape.WeightCount() <= kMaxL1Weights};
  GateWeights weights = cell.weights;
  if (precision != Precision::kFloat32 && fused.fits_l1) {
    // These weights fit the cache as float32, so a narrower type would only add conversions.
    GRUVE_ASSIGN_OR_RETURN(weights, RoundedTo(precision, weights));
    precision = Precision::kFloat32;
  }
  const int64_t lanes = BestDotKernel().lanes;
  fused.width = (shape.units + lanes - 1) / lanes * lanes;
  fused.state_width = (shape.state_size + lanes - 1) / lanes * lanes;

  GRUVE_ASSIGN_OR_RETURN(fused.kernels, cell.fused(precision));
  FusedKernels& kernels = fused.kernels;
  const bool steps =
      kernels.step != nullptr && (shape.input_size + shape.units) * lanes <= kMaxStepGateFloats;
  const bool split = steps && shape.units >= kMinSplitUnits;
  if (!steps) kernels = {.gates = kernels.gates};
  if (split) {
    GRUVE_RETURN_IF_ERROR(ReverseUpperRows(lanes, weights));
  } else {
    kernels.sweep = nullptr;
  }

  const PanelKernel reader = steps ? PanelKernel{shape.gates, kernels.multiply} : PanelKernel{};
  const auto pack = [&](FusedMatrix& matrix, std::span<const Tensor> gates,
                        std::span<const Tensor> biases) -> absl::Status {
    matrix.gates = std::ssize(gates);
    GRUVE_ASSIGN_OR_RETURN(matrix.panels, Panels::Pack(gates, biases, precision, reader));
    return absl::OkStatus();
  };
  GRUVE_RETURN_IF_ERROR(ForEachMatrix(fused, weights, cell.last_gate_is_late, pack));
  fused.step_panels = {fused.input.panels.view(), fused.hidden.panels.view(), split,
                       fused.input.panels.bfloat16_view(), fused.hidden.panels.bfloat16_view()};
  return fused;
}

bool FusedCell::AddMatmuls(const CellDefinition& cell, Precision precision,
                           OneDnnMatmul::Operands operands) {
  const absl::Status status =
      ForEachMatrix(*this, cell.weights, cell.last_gate_is_late,
                    [&](FusedMatrix& matrix, std::span<const Tensor> gates,
                        std::span<const Tensor> biases) -> absl::Status {
                      GRUVE_ASSIGN_OR_RETURN(
                          matrix.matmul, OneDnnMatmul::Create(gates, biases, precision, operands));
                      matmul_bytes = std::max(matmul_bytes, matrix.matmul->scratch_bytes());
                      return absl::OkStatus();
                    });
  if (status.ok()) return true;
  for (FusedMatrix* matrix : {&input, &hidden, &late}) matrix->matmul.reset();
  matmul_bytes = 0;
  return false;
}

}  // namespace gruve
