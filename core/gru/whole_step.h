// The commonest cell in one piece: float32, reset-after and standard gates. A tile's sums go from
// the products to the gates in registers. The bits are those of the matrix and gate kernels.

#ifndef GRUVE_GRU_WHOLE_STEP_H_
#define GRUVE_GRU_WHOLE_STEP_H_

#include <cstdint>

#include "gruve/gru/wave.h"
#include "gruve/tensor/dot_kernel.h"

namespace gruve {

// A panel holds the three gates of one vector of units.
struct StepPanels {
  PanelView input;
  PanelView hidden;
};

// It multiplies the inputs too if the wave's from_input is null. For `backward`, see DotKernel.
using StepKernel = void(const Wave& wave, const StepPanels& panels, bool backward);

// For the instruction set of BestDotKernel().
StepKernel* BestStepKernel();

// For a cell that would leave half a vector empty: each vector holds four units of several
// sequences. It computes all the units, and always multiplies the inputs.
struct TinyStepKernel {
  StepKernel* step = nullptr;  // Null if the cell would not gain.
  int64_t least_rows = 0;
};

TinyStepKernel BestTinyStepKernel(const GruCell& cell);

}  // namespace gruve

#endif  // GRUVE_GRU_WHOLE_STEP_H_
