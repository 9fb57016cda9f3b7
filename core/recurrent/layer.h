// The interface between a recurrent layer of any cell and the engine that computes it.

#ifndef GRUVE_RECURRENT_LAYER_H_
#define GRUVE_RECURRENT_LAYER_H_

#include <cstdint>

#include "absl/status/status.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// The inputs and outputs of one run of a layer, over R rows of B sequences of T frames. A row is
// one request or stream. All R × B sequences are independent, and form one batch. The sizes are
// those of the layer's CellShape. A pass refers to its tensors, since copying their handles would
// take as long as a small layer's step.
//
// The tensors are float32 views whose innermost stride is 1. Their other strides are free, and may
// be 0 in an input. An output must not overlap any other tensor, except that a final state may be
// its own initial state. T, B and R may be 0.
struct RecurrentPass {
  const Tensor& input;          // [R,T,B,input_size]
  const Tensor& initial_state;  // [R,B,state_size], or undefined for zeros.
  const Tensor& initial_cell;   // [R,B,units], or undefined for zeros.
  // int32 [R,B] with any strides and values in [0,T], or undefined for T. Past its length, a
  // sequence's output is zero and its states stay. In reverse, it starts at its own last frame.
  const Tensor& lengths;
  // bool [R,T,B] with any strides, or undefined. Where it is false the frame is skipped: the states
  // stay, and the output is zero.
  const Tensor& mask;
  bool reverse;

  const Tensor& output;       // [R,T,B,state_size], or undefined if it is not wanted.
  const Tensor& final_state;  // [R,B,state_size]
  const Tensor& final_cell;   // [R,B,units]. A layer without a cell state ignores both cells.
};

// A cell with its weights packed for an engine. It holds no state and no reference to the weights
// it was made from. Any number of threads may run it at once, each with its own scratch.
class RecurrentLayer {
 public:
  virtual ~RecurrentLayer() = default;

  // Checks the shapes and lengths, then computes on the calling thread. The fused engine shares a
  // large pass with the idle helpers of the scratch's team, which changes no result, and allocates
  // nothing once `scratch` has grown.
  virtual absl::Status Run(const RecurrentPass& pass, Scratch& scratch) const = 0;

  // Returns the engine that would compute a pass of this size, which is never kAuto.
  virtual Engine EngineFor(int64_t frames, int64_t batch) const = 0;
};

}  // namespace gruve

#endif  // GRUVE_RECURRENT_LAYER_H_
