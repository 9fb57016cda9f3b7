#include "gruve/rnn/cell.h"

#include <functional>
#include <utility>

#include "gruve/rnn/kernels.h"

namespace gruve {
namespace {

void AdvanceRnnExactly(const RnnCell& cell, const GateWeights& weights, const Doubles& x,
                       Doubles& h, Doubles& /*c*/) {
  const Doubles from_x = AffineExactly(x, weights.input[0], weights.input_bias[0]);
  const Doubles from_h = AffineExactly(h, weights.hidden[0], weights.hidden_bias[0]);
  for (size_t i = 0; i < h.size(); ++i) {
    h[i] = ClipAndActivateExactly(cell.clip, cell.activation, from_x[i] + from_h[i]);
  }
}

FusedKernels RnnKernels(const RnnCell& cell, Precision /*precision*/) {
  return {.gates = {.advance = std::bind_front(BestRnnGateKernel(), cell)}};
}

}  // namespace

CellDefinition DefineRnn(const RnnCell& cell, GateWeights weights) {
  const int64_t units = weights.input[0].size(1);
  CellDefinition definition = {.shape = {.name = "an RNN",
                                         .input_size = weights.input[0].size(0),
                                         .units = units,
                                         .gates = 1,
                                         .state_size = units},
                               .reference = std::bind_front(AdvanceRnnExactly, cell),
                               .fused = std::bind_front(RnnKernels, cell)};
  definition.weights = std::move(weights);
  if (cell.clip) return definition;
  if (cell.activation.kind == Activation::Kind::kTanh) definition.onednn = OneDnnCell::kTanhRnn;
  if (cell.activation.kind == Activation::Kind::kRelu) definition.onednn = OneDnnCell::kReluRnn;
  return definition;
}

}  // namespace gruve
