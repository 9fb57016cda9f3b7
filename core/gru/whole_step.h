// The commonest cell in one piece: reset-after, with the standard gates. A tile's sums go from
// the products to the gates in registers. All these kernels give a layer the same bits.

#ifndef GRUVE_GRU_WHOLE_STEP_H_
#define GRUVE_GRU_WHOLE_STEP_H_

#include <cstdint>

#include "gruve/gru/wave.h"
#include "gruve/kernels/dot_kernel.h"
#include "gruve/tensor/precision.h"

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

// These are for the instruction set of BestDotKernel(). Null if that has none for the precision.
StepKernel* BestStepKernel(Precision precision);

// For a float32 cell that would leave half a vector empty: each vector holds four units of several
// sequences. It computes all the units, and always multiplies the inputs.
struct TinyStepKernel {
  StepKernel* step = nullptr;  // Null if the cell would not gain.
  int64_t least_rows = 0;
};

TinyStepKernel BestTinyStepKernel(const GruCell& cell);

// For the frames of one sequence, which would otherwise wait for every hidden weight at every step.
// A step walks the units in stages. When it reaches a stage, the next state of those behind it is
// known. So the weights from those units serve this step and the next, which walks the other way
// and reads the other half of the matrix.
struct Walk {
  bool backward;  // It alternates from step to step.
  bool starting;  // Whether this is the first step, which finds nothing in `carry`.
  float* carry;   // [3·width]: the sums that each step leaves for the next.
  // The stage that the wave's units are a slice of, in whole blocks. Threads may compute its slices
  // at once. If it is empty, the wave has all the units, and each block is a stage.
  int64_t stage_first = 0;
  int64_t stage_end = 0;
};

// The panels are split, and the wave has from_input.
using WalkKernel = void(const Wave& wave, const PanelView& hidden, const Walk& walk);

// Null where BestStepKernel is.
WalkKernel* BestWalkKernel(Precision precision);

}  // namespace gruve

#endif  // GRUVE_GRU_WHOLE_STEP_H_
