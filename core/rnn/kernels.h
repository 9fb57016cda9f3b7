// The simple RNN's SIMD kernel. It is the `advance` of a GateKernel in recurrent/fused_kernels.h.

#ifndef GRUVE_RNN_KERNELS_H_
#define GRUVE_RNN_KERNELS_H_

#include "gruve/recurrent/fused_kernels.h"
#include "gruve/rnn/cell.h"

namespace gruve {

using RnnGateKernel = void(const RnnCell& cell, const FrameBatch& batch,
                           const GateBuffers& buffers);

// Returns the kernel for the instruction set of BestDotKernel().
RnnGateKernel* BestRnnGateKernel();

}  // namespace gruve

#endif  // GRUVE_RNN_KERNELS_H_
