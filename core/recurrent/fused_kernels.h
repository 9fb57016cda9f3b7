// The interfaces of the fused engine's SIMD kernels. Most advance a FrameBatch by one time step.
//
// GateKernel applies the gates of any cell, after the matrix kernel has computed the products. The
// other kernels serve only a cell's standard form, with sigmoid and tanh, and keep their sums
// in registers from the products to the gates. Their results are bit-identical.

#ifndef GRUVE_RECURRENT_FUSED_KERNELS_H_
#define GRUVE_RECURRENT_FUSED_KERNELS_H_

#include <cstdint>
#include <functional>

#include "gruve/kernels/dot_kernel.h"

namespace gruve {

// One frame of each of `count` sequences. A kernel computes the units [first, end). States are
// padded to `width` units, which is a whole number of vectors. The padding may hold any value, and
// affects no other unit.
struct FrameBatch {
  int64_t output_size;  // The values in an output, which has no padding.
  int64_t width;
  int64_t count;
  int64_t first;
  int64_t end;
  const float* const* inputs;
  // [count,gates·width]: x·W_i + b_i, with the gates interleaved one vector at a time.
  const float* from_input;
  const float* const* states;
  float* const* next_states;  // Must not overlap `states`, which other units still read.
  float* const* outputs;      // An entry may be null.
  // The cell states, if the cell has them. A sequence's two entries may be the same.
  const float* const* cells;
  float* const* next_cells;
};

// Working memory of a GateKernel. Each buffer is aligned, and has a row for each sequence.
struct GateBuffers {
  float* from_state;     // h·W_h + b_h, with the gates interleaved. It omits a gate that is late.
  float* from_late;      // [count,width]: the result of the late product.
  float* kept;           // [count,width]: for the kernel's own use.
  float* late_operands;  // [count,width]: what the late product multiplies.
};

// Some cells have a late product, whose operand depends on the gates: the candidate of a
// reset-before GRU, or an LSTM's projection. A kernel may overwrite any of the buffers.
struct GateKernel {
  using Phase = std::function<void(const FrameBatch& batch, const GateBuffers& buffers)>;
  // Writes the operands of the late product. It is empty if the cell has none.
  Phase prepare;
  // Writes the next states and the outputs. After a projection, the batch's width and range count
  // the values of a state, and not the units.
  Phase advance;
};

// A block is the units of this many adjacent panels.
inline constexpr int kBlockPanels = 2;

// The weights of a standard cell. Each panel holds all the gates of one vector of units.
struct StepPanels {
  PanelView input;
  PanelView hidden;
  // Whether a block's product with the state is computed as two sums, which a Sweep requires. The
  // lower sum starts from the bias, and adds the terms of the units up to the block's last. The
  // upper sum adds the rest, from the layer's last unit downward. The panel stores its rows in that
  // order.
  bool split;
  // See Panels::bfloat16_view. A step of one sequence reads these if they are there.
  PanelView bfloat16_input;
  PanelView bfloat16_hidden;
};

// Computes the products and the gates. If the batch's from_input is null, it multiplies the inputs
// too. The batch's first unit must start a block. For `backward`, see DotKernel.
using StepKernel = void(const FrameBatch& batch, const StepPanels& panels, bool backward);

class Sequences;
struct RecurrentPass;

// A kernel for a float32 cell of few units and inputs, which gives each sequence one lane of a
// vector. It runs the next `count` sequences through all their frames. The pass must have frames,
// and neither lengths nor a mask.
struct NarrowKernel {
  // It is null if the cell would not gain.
  void (*run)(const RecurrentPass& pass, Sequences& sequences, int64_t count,
              const StepPanels& panels) = nullptr;
  int64_t min_rows = 0;
};

// A sweep is a step of a single sequence that reads only about half of the hidden weights, whose
// loading would otherwise limit its speed. It computes the units in order, in ranges called stages.
// When it reaches a stage, the next state of the earlier stages is already known. So while the
// weights from those units are in registers, it multiplies them by both states, and saves the
// second sum for the next step. That step sweeps the other way, and reads the other half.
struct Sweep {
  bool backward;  // It alternates from step to step.
  bool starting;  // Whether this is the first step, which finds nothing in `carry`.
  float* carry;   // [gates·width]: the sums that each step leaves for the next.
  // The stage of which the batch's units are a slice, in whole blocks. Threads may compute its
  // slices at once. If the range is empty, the batch has all the units, and each block is a stage.
  int64_t stage_first = 0;
  int64_t stage_end = 0;
};

// The panels must be split, and the batch must have one sequence and its from_input.
using SweepKernel = void(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep);

// The kernels of one cell, for one precision and instruction set.
struct FusedKernels {
  GateKernel gates;
  // The rest is optional, but `step` and `sweep` are set together.
  StepKernel* step = nullptr;
  SweepKernel* sweep = nullptr;
  NarrowKernel narrow;
  // Multiplies by the panels of `step`, which the matrix kernel can do only for three gates.
  DotKernel::Multiply* multiply = nullptr;
};

}  // namespace gruve

#endif  // GRUVE_RECURRENT_FUSED_KERNELS_H_
