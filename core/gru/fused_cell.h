#ifndef GRUVE_GRU_FUSED_CELL_H_
#define GRUVE_GRU_FUSED_CELL_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/gru/gates.h"
#include "gruve/gru/onednn_matmul.h"
#include "gruve/gru/whole_step.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/tensor/precision.h"

namespace gruve {

// The matrices of some gates, a vector of units of each in turn.
struct FusedMatrix {
  int64_t gates = 0;
  Panels panels;
  std::unique_ptr<const OneDnnMatmul> matmul;  // The same matrix, or null.
};

// A cell's packed weights, and the kernels that run them. Threads may share it.
struct FusedCell {
  static absl::StatusOr<FusedCell> Pack(const GruCell& cell, const GruWeights& weights,
                                        Precision precision);

  // Also hands the matrices, as bfloat16, to oneDNN. False, with nothing changed, if oneDNN lacks
  // the product or its results differ from those of the panels.
  bool AddMatmuls(const GruWeights& weights, OneDnnMatmul::Operands operands);

  GruCell cell;
  int64_t width = 0;  // The hidden size, padded to whole vectors.
  FusedMatrix input;
  FusedMatrix hidden;     // Without the candidate for reset-before, whose product waits for r.
  FusedMatrix candidate;  // For reset-before only.
  GateKernel gates = {};
  int64_t matmul_bytes = 0;  // The scratch that any of the matmuls needs.

  // Where it is not null, it takes the place of the hidden product and the gates.
  StepKernel* step = nullptr;
  TinyStepKernel tiny_step;
  WalkKernel* walk = nullptr;  // If the panels are split.
  StepPanels step_panels = {};
};

// The multiply-adds of one frame.
constexpr int64_t WeightCount(const GruCell& cell) {
  return (cell.input_size + cell.hidden_size) * cell.hidden_size * kGateCount;
}

// Whether the weights fit a core's first cache as float32.
constexpr bool IsSmall(const GruCell& cell) { return WeightCount(cell) <= 8192; }

}  // namespace gruve

#endif  // GRUVE_GRU_FUSED_CELL_H_
