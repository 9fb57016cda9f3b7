// The fused engine's packed form of a cell. The engine is called fused because its kernels compute
// the matrix products and the gates together, where the cell allows it.

#ifndef GRUVE_GRU_FUSED_CELL_H_
#define GRUVE_GRU_FUSED_CELL_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/gru/fused_kernels.h"
#include "gruve/gru/onednn_matmul.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/tensor/precision.h"

namespace gruve {

// The matrices of `gates` gates, interleaved one vector of units at a time.
struct FusedMatrix {
  int64_t gates = 0;
  Panels panels;
  std::unique_ptr<const OneDnnMatmul> matmul;  // The same matrix packed for oneDNN, or null.
};

// A cell's packed weights, and the kernels that run them. Threads may share it.
struct FusedCell {
  static absl::StatusOr<FusedCell> Pack(const GruCell& cell, const GruWeights& weights,
                                        Precision precision);

  // Packs the matrices for oneDNN too, as bfloat16. Returns false and changes nothing if oneDNN
  // lacks the product, or if its results differ from those of the panels.
  bool AddMatmuls(const GruWeights& weights, OneDnnMatmul::Operands operands);

  GruCell cell;
  int64_t width = 0;  // The hidden size, padded to whole vectors.
  FusedMatrix input;
  FusedMatrix hidden;     // For reset-before, this omits the candidate gate, which needs r first.
  FusedMatrix candidate;  // For reset-before only.
  GateKernel gates = {};
  int64_t matmul_bytes = 0;  // The scratch that any of the matmuls needs.

  // If `step` is not null, it replaces the separate hidden product and `gates`.
  StepKernel* step = nullptr;
  TinyStepKernel tiny_step;
  SweepKernel* sweep = nullptr;  // Null unless the panels are split.
  StepPanels step_panels = {};
};

// Returns the number of weights, which is also the multiply-adds of one frame.
constexpr int64_t WeightCount(const GruCell& cell) {
  return (cell.input_size + cell.hidden_size) * cell.hidden_size * kGateCount;
}

// Whether the weights fit a core's L1 cache as float32.
constexpr bool FitsL1(const GruCell& cell) { return WeightCount(cell) <= 8192; }

}  // namespace gruve

#endif  // GRUVE_GRU_FUSED_CELL_H_
