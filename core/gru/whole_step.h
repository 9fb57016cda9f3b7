// The commonest cell in one piece: float32, reset-after and standard gates. A tile's sums go from
// the products to the gates in registers. All these kernels give a layer the same bits.

#ifndef GRUVE_GRU_WHOLE_STEP_H_
#define GRUVE_GRU_WHOLE_STEP_H_

#include <cstdint>

#include "gruve/gru/wave.h"
#include "gruve/tensor/dot_kernel.h"

namespace gruve {

// A block of units is this many vectors.
inline constexpr int kBlockPanels = 2;

// A panel holds the three gates of one vector of units.
struct StepPanels {
  PanelView input;
  PanelView hidden;
  // Whether a block's product with the state is two sums. The lower starts from the bias, and has
  // the terms of the units up to the block's last. The upper has the rest, from the layer's last
  // unit down, which is also the order of those rows in the panel.
  bool split;
};

// It multiplies the inputs too if the wave's from_input is null. The wave's units start with a
// block. For `backward`, see DotKernel.
using StepKernel = void(const Wave& wave, const StepPanels& panels, bool backward);

// These are for the instruction set of BestDotKernel().
StepKernel* BestStepKernel();

// For a cell that would leave half a vector empty: each vector holds four units of several
// sequences. It computes all the units, and always multiplies the inputs.
struct TinyStepKernel {
  StepKernel* step = nullptr;  // Null if the cell would not gain.
  int64_t least_rows = 0;
};

TinyStepKernel BestTinyStepKernel(const GruCell& cell);

// For the frames of one sequence, which would otherwise wait for every hidden weight at every step.
// When a step reaches a block, the next state of the blocks behind it is known. So the weights from
// those blocks serve this step and the next, which goes the other way and reads the other half.
//
// The panels are split, and the wave has from_input and all the units. `carry` is [3·width], and
// `backward` must alternate from step to step.
struct LoneStepKernel {
  using Function = void(const Wave& wave, const StepPanels& panels, bool backward, float* carry);

  Function* start;  // Fills `carry` for the first step, with that step's arguments.
  Function* step;
};

LoneStepKernel BestLoneStepKernel();

}  // namespace gruve

#endif  // GRUVE_GRU_WHOLE_STEP_H_
