// The GRU's SIMD kernels, whose interfaces recurrent/fused_kernels.h describes. Each function
// returns the kernel for the instruction set of BestDotKernel().

#ifndef GRUVE_GRU_KERNELS_H_
#define GRUVE_GRU_KERNELS_H_

#include "gruve/gru/cell.h"
#include "gruve/recurrent/fused_kernels.h"
#include "gruve/tensor/precision.h"

namespace gruve {

struct GruGateKernel {
  using Phase = void(const GruCell& cell, const FrameBatch& batch, const GateBuffers& buffers);
  // For reset-before only: leaves z in the buffers' `kept`, and r ⊙ h in their `late_operands`.
  Phase* reset;
  Phase* advance;
};

GruGateKernel BestGruGateKernel(const GruCell& cell);

// These serve only the standard cell: reset-after, with sigmoid and tanh. The first two return null
// if the instruction set has no kernel for the precision.
StepKernel* BestGruStepKernel(Precision precision);
SweepKernel* BestGruSweepKernel(Precision precision);
NarrowKernel BestGruNarrowKernel(const GruCell& cell);

}  // namespace gruve

#endif  // GRUVE_GRU_KERNELS_H_
