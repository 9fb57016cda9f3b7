// The interface between a GRU and the code that computes it.

#ifndef GRUVE_GRU_ENGINE_H_
#define GRUVE_GRU_ENGINE_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/gru/cell.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/scratch.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// The inputs and outputs of one run of a layer, over R rows of B sequences of T frames. A row is
// one request or stream. All R × B sequences are independent, and form one batch.
//
// The tensors are float32 views whose innermost stride is 1. Their other strides are free, and may
// be 0 in an input. An output must not overlap any other tensor. T, B and R may be 0.
struct GruPass {
  Tensor input;          // [R,T,B,input_size]
  Tensor initial_state;  // [R,B,hidden_size], or undefined for zeros.
  // int32 [R,B] with any strides and values in [0,T], or undefined for T. Past its length, a
  // sequence's output is zero and its state stays. In reverse, it starts at its own last frame.
  Tensor lengths;
  // bool [R,T,B] with any strides, or undefined. Where it is false the frame is skipped: the state
  // stays, and the output is zero.
  Tensor mask;
  bool reverse = false;

  Tensor output;       // [R,T,B,hidden_size], or undefined if it is not wanted.
  Tensor final_state;  // [R,B,hidden_size]
};

// A cell with its weights packed for an engine. It holds no state and no reference to the weights
// it was made from. Any number of threads may run it at once, each with its own scratch.
class GruLayer {
 public:
  virtual ~GruLayer() = default;

  // Checks the shapes and lengths, then computes on the calling thread. The fused engine shares a
  // large pass with the idle helpers of the scratch's team, which changes no result, and allocates
  // nothing once `scratch` has grown.
  virtual absl::Status Run(const GruPass& pass, Scratch& scratch) const = 0;

  // Returns the engine that would compute a pass of this size, which is never kAuto.
  virtual Engine EngineFor(int64_t frames, int64_t batch) const = 0;
};

// Packs the weights for an engine. If that engine does not support the cell, another one runs it.
absl::StatusOr<std::unique_ptr<const GruLayer>> PackGruLayer(const GruCell& cell,
                                                             const GruWeights& weights,
                                                             const EngineOptions& options = {});

}  // namespace gruve

#endif  // GRUVE_GRU_ENGINE_H_
