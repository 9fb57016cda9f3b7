// What one GRU layer computes in one direction, and its weights.
//
//   r = f(x·W_ir + b_ir + h·W_hr + b_hr)
//   z = f(x·W_iz + b_iz + h·W_hz + b_hz)
//   n = g(x·W_in + b_in + r ⊙ (h·W_hn + b_hn))    reset after
//   n = g(x·W_in + b_in + (r ⊙ h)·W_hn + b_hn)    reset before
//   h' = (1 − z) ⊙ n + z ⊙ h

#ifndef GRUVE_GRU_CELL_H_
#define GRUVE_GRU_CELL_H_

#include <array>
#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "gruve/tensor/activation.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

enum class ResetForm : uint8_t { kAfter, kBefore };

struct GruCell {
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  ResetForm reset = ResetForm::kAfter;
  Activation gate_activation = {Activation::Kind::kSigmoid};    // f
  Activation candidate_activation = {Activation::Kind::kTanh};  // g
  // Limits the arguments of f and g to [-clip, clip].
  std::optional<float> clip;
};

// Indexes the arrays of GruWeights. This is the order of oneDNN, ONNX and Keras, but not PyTorch's.
enum Gate { kUpdateGate = 0, kResetGate = 1, kCandidateGate = 2, kGateCount = 3 };

// float32 views with any strides, so a file's own layout needs no copy.
struct GruWeights {
  std::array<Tensor, kGateCount> input;   // [input_size, hidden_size]
  std::array<Tensor, kGateCount> hidden;  // [hidden_size, hidden_size]
  // [hidden_size], or undefined for zero.
  std::array<Tensor, kGateCount> input_bias;
  std::array<Tensor, kGateCount> hidden_bias;
};

// Checks that the sizes are positive, and that the weights have the types and shapes of `cell`.
absl::Status CheckWeights(const GruCell& cell, const GruWeights& weights);

// Whether f is the sigmoid, g is tanh, and nothing is clipped.
bool HasStandardGates(const GruCell& cell);

}  // namespace gruve

#endif  // GRUVE_GRU_CELL_H_
