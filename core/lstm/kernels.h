// The LSTM's SIMD kernels, whose interfaces recurrent/fused_kernels.h describes. Each function
// returns the kernel for the instruction set of BestDotKernel().

#ifndef GRUVE_LSTM_KERNELS_H_
#define GRUVE_LSTM_KERNELS_H_

#include "gruve/lstm/cell.h"
#include "gruve/recurrent/fused_kernels.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// What the gate kernel needs to know about a cell.
struct LstmGates {
  LstmCell cell;
  // Whether it has sigmoid and tanh, and no clip, coupled gates or peepholes.
  bool standard = false;
  bool projected = false;
  Tensor peepholes;  // Packed, with each row padded to whole vectors, or undefined.
};

struct LstmGateKernel {
  // Writes the next cell states. It also writes the next states and the outputs or, if there is a
  // projection, that product's operands.
  void (*apply)(const LstmGates& gates, const FrameBatch& batch, const GateBuffers& buffers);
  // Writes the result of the projection as the next states and the outputs.
  void (*store_projection)(const FrameBatch& batch, const GateBuffers& buffers);
};

LstmGateKernel BestLstmGateKernel();

// These serve only the standard cell without a projection. They return null if the instruction set
// has no kernel for the precision.
StepKernel* BestLstmStepKernel(Precision precision);
SweepKernel* BestLstmSweepKernel(Precision precision);
DotKernel::Multiply* BestLstmStepMultiply(Precision precision);

}  // namespace gruve

#endif  // GRUVE_LSTM_KERNELS_H_
