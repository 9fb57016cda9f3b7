// The element-wise half of the fused engine, for every variant of the cell.

#ifndef GRUVE_GRU_GATES_H_
#define GRUVE_GRU_GATES_H_

#include "gruve/gru/wave.h"

namespace gruve {

// Aligned, with a row for each of a wave's sequences.
struct GateBuffers {
  // h·W_h + b_h, a vector of each Gate in turn. Reset-before has no candidate here.
  float* from_state;
  float* from_reset;  // [count,width]: (r ⊙ h)·W_hn + b_hn, for reset-before. It is overwritten.
  float* updates;     // [count,width]
  float* resets;      // [count,width]
};

struct GateKernel {
  // For reset-before only: leaves z in `updates`, and r ⊙ h in `resets`.
  void (*reset)(const Wave& wave, const GateBuffers& buffers);
  // Writes the next states and the outputs.
  void (*advance)(const Wave& wave, const GateBuffers& buffers);
};

// For the instruction set of BestDotKernel().
GateKernel BestGateKernel(const GruCell& cell);

}  // namespace gruve

#endif  // GRUVE_GRU_GATES_H_
