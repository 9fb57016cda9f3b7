#include "gruve/gru/definition.h"

#include <functional>
#include <utility>

#include "gruve/gru/kernels.h"

namespace gruve {
namespace {

void AdvanceGruExactly(const GruCell& cell, const GateWeights& weights, const Doubles& x,
                       Doubles& h, Doubles& /*c*/) {
  const auto from_input = [&](Gate gate) {
    return AffineExactly(x, weights.input[gate], weights.input_bias[gate]);
  };
  const auto from_state = [&](Gate gate, const Doubles& state) {
    return AffineExactly(state, weights.hidden[gate], weights.hidden_bias[gate]);
  };
  const auto gate_values = [&](Gate gate) {
    Doubles values = from_input(gate);
    const Doubles from_h = from_state(gate, h);
    for (size_t i = 0; i < h.size(); ++i) {
      values[i] = ClipAndActivateExactly(cell.clip, cell.gate_activation, values[i] + from_h[i]);
    }
    return values;
  };
  const Doubles z = gate_values(kUpdateGate);
  const Doubles r = gate_values(kResetGate);
  const bool before = cell.reset == ResetForm::kBefore;
  Doubles seen = h;
  for (size_t i = 0; before && i < h.size(); ++i) seen[i] *= r[i];
  const Doubles from_x = from_input(kCandidateGate);
  const Doubles from_h = from_state(kCandidateGate, seen);
  for (size_t i = 0; i < h.size(); ++i) {
    const double n = ClipAndActivateExactly(cell.clip, cell.candidate_activation,
                                            from_x[i] + (before ? 1 : r[i]) * from_h[i]);
    h[i] = (1 - z[i]) * n + z[i] * h[i];
  }
}

FusedKernels GruKernels(const GruCell& cell, Precision precision) {
  const GruGateKernel gates = BestGruGateKernel(cell);
  FusedKernels kernels = {.gates = {.advance = std::bind_front(gates.advance, cell)}};
  if (cell.reset == ResetForm::kBefore) {
    kernels.gates.prepare = std::bind_front(gates.reset, cell);
  } else if (HasStandardGates(cell)) {
    kernels.step = BestGruStepKernel(precision);
    kernels.sweep = BestGruSweepKernel(precision);
    if (precision == Precision::kFloat32) kernels.narrow = BestGruNarrowKernel(cell);
  }
  return kernels;
}

}  // namespace

CellDefinition DefineGru(const GruCell& cell, GateWeights weights) {
  const bool before = cell.reset == ResetForm::kBefore;
  CellDefinition definition = {.shape = {.name = "a GRU",
                                         .input_size = cell.input_size,
                                         .units = cell.hidden_size,
                                         .gates = kGateCount,
                                         .state_size = cell.hidden_size},
                               .weights = std::move(weights),
                               .reference = std::bind_front(AdvanceGruExactly, cell),
                               .fused = std::bind_front(GruKernels, cell),
                               .last_gate_is_late = before};
  if (HasStandardGates(cell)) {
    definition.onednn = before ? OneDnnCell::kGru : OneDnnCell::kLinearBeforeResetGru;
  }
  return definition;
}

GateWeights ToGateWeights(const GruWeights& weights) {
  const auto list = [](const auto& gates) { return std::vector(gates.begin(), gates.end()); };
  return {list(weights.input), list(weights.hidden), list(weights.input_bias),
          list(weights.hidden_bias)};
}

}  // namespace gruve
