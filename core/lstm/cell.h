// What one LSTM layer computes in one direction.
//
//   i = f(x·W_ii + b_ii + h·W_hi + b_hi + p_i ⊙ c)
//   r = f(x·W_if + b_if + h·W_hf + b_hf + p_f ⊙ c)    the forget gate, or 1 − i if coupled
//   n = g(x·W_ig + b_ig + h·W_hg + b_hg)
//   c' = r ⊙ c + i ⊙ n
//   o = f(x·W_io + b_io + h·W_ho + b_ho + p_o ⊙ c')
//   h' = (o ⊙ k(c'))·W_p
//
// The peepholes p and the projection W_p are optional.

#ifndef GRUVE_LSTM_CELL_H_
#define GRUVE_LSTM_CELL_H_

#include <optional>

#include "gruve/recurrent/cell_definition.h"
#include "gruve/tensor/activation.h"

namespace gruve {

struct LstmCell {
  Activation gate_activation = {Activation::Kind::kSigmoid};    // f
  Activation candidate_activation = {Activation::Kind::kTanh};  // g
  Activation output_activation = {Activation::Kind::kTanh};     // k
  // Limits the arguments of f and g to [-clip, clip]. As in ONNX Runtime, that of k is not limited.
  std::optional<float> clip;
  bool coupled_gates = false;
};

// Indexes the lists of GateWeights. This is the order of oneDNN, PyTorch and Keras, but not ONNX's.
enum LstmGate { kLstmInput, kLstmForget, kLstmCandidate, kLstmOutput, kLstmGateCount };
// Indexes the rows of GateWeights::peepholes.
enum LstmPeephole { kInputPeephole, kForgetPeephole, kOutputPeephole, kPeepholeCount };

// The weights give the sizes, and say whether there are peepholes and a projection.
CellDefinition DefineLstm(const LstmCell& cell, GateWeights weights);

}  // namespace gruve

#endif  // GRUVE_LSTM_CELL_H_
