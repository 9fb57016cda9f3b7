// The fused engine's packed form of a cell. The engine is called fused because its kernels compute
// the matrix products and the gates together, where the cell allows it.

#ifndef GRUVE_RECURRENT_FUSED_CELL_H_
#define GRUVE_RECURRENT_FUSED_CELL_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/kernels/onednn_matmul.h"
#include "gruve/recurrent/cell_definition.h"
#include "gruve/recurrent/fused_kernels.h"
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
  static absl::StatusOr<FusedCell> Pack(const CellDefinition& cell, Precision precision);

  // Packs the matrices for oneDNN too. Returns false and changes nothing if oneDNN
  // lacks the product, or if its results differ from those of the panels.
  bool AddMatmuls(const CellDefinition& cell, Precision precision, OneDnnMatmul::Operands operands);

  bool has_late_product() const { return late.gates > 0; }

  CellShape shape;
  int64_t width = 0;        // The number of units, padded to whole vectors.
  int64_t state_width = 0;  // The size of the state h, padded likewise.
  bool fits_l1 = false;     // Whether the weights fit a core's L1 cache as float32.
  FusedMatrix input;
  FusedMatrix hidden;  // This omits a gate that is late.
  // The matrix that multiplies the result of GateKernel::prepare: a late gate's, or a projection.
  FusedMatrix late;
  int64_t matmul_bytes = 0;  // The scratch that any of the matmuls needs.

  // If the step kernel is set, it replaces the separate hidden product and the gate kernel. The
  // sweep kernel is null unless the panels are split.
  FusedKernels kernels;
  StepPanels step_panels = {};
};

}  // namespace gruve

#endif  // GRUVE_RECURRENT_FUSED_CELL_H_
