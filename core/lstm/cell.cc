#include "gruve/lstm/cell.h"

#include <array>
#include <functional>
#include <utility>

#include "gruve/lstm/kernels.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

bool HasStandardLstmGates(const LstmCell& cell) {
  return cell.gate_activation.kind == Activation::Kind::kSigmoid &&
         cell.candidate_activation.kind == Activation::Kind::kTanh &&
         cell.output_activation.kind == Activation::Kind::kTanh && !cell.clip &&
         !cell.coupled_gates;
}

void AdvanceLstmExactly(const LstmCell& cell, const GateWeights& weights, const Doubles& x,
                        Doubles& h, Doubles& c) {
  std::array<Doubles, kLstmGateCount> sums;
  for (int gate = 0; gate < kLstmGateCount; ++gate) {
    sums[gate] = AffineExactly(x, weights.input[gate], weights.input_bias[gate]);
    const Doubles from_h = AffineExactly(h, weights.hidden[gate], weights.hidden_bias[gate]);
    for (size_t unit = 0; unit < c.size(); ++unit) sums[gate][unit] += from_h[unit];
  }
  Doubles gated(c.size());
  for (size_t unit = 0; unit < c.size(); ++unit) {
    const auto gate_value = [&](LstmGate gate, LstmPeephole peephole) {
      double sum = sums[gate][unit];
      if (weights.peepholes.IsDefined()) {
        sum += weights.peepholes.data<float>()[peephole * c.size() + unit] * c[unit];
      }
      return ClipAndActivateExactly(cell.clip, cell.gate_activation, sum);
    };
    const double input = gate_value(kLstmInput, kInputPeephole);
    const double forget = cell.coupled_gates ? 1 - input : gate_value(kLstmForget, kForgetPeephole);
    const double candidate =
        ClipAndActivateExactly(cell.clip, cell.candidate_activation, sums[kLstmCandidate][unit]);
    c[unit] = forget * c[unit] + input * candidate;
    gated[unit] =
        gate_value(kLstmOutput, kOutputPeephole) * ActivateExactly(cell.output_activation, c[unit]);
  }
  h = weights.projection.IsDefined() ? AffineExactly(gated, weights.projection, {}) : gated;
}

absl::StatusOr<FusedKernels> LstmKernels(const LstmCell& cell, const Tensor& peepholes,
                                         bool projected, Precision precision) {
  LstmGates gates = {.cell = cell,
                     .standard = HasStandardLstmGates(cell) && !peepholes.IsDefined(),
                     .projected = projected};
  if (peepholes.IsDefined()) {
    const int64_t units = peepholes.size(1);
    GRUVE_ASSIGN_OR_RETURN(gates.peepholes,
                           Zeros({kPeepholeCount, (units + kMaxLanes - 1) & -kMaxLanes}));
    GRUVE_RETURN_IF_ERROR(Copy(peepholes, gates.peepholes.Slice(1, 0, units)));
  }
  const LstmGateKernel kernel = BestLstmGateKernel();
  const auto apply = std::bind_front(kernel.apply, gates);
  if (projected) return FusedKernels{.gates = {apply, kernel.store_projection}};
  FusedKernels kernels = {.gates = {.advance = apply}};
  if (gates.standard) {
    kernels.step = BestLstmStepKernel(precision);
    kernels.sweep = BestLstmSweepKernel(precision);
    kernels.multiply = BestLstmStepMultiply(precision);
  }
  return kernels;
}

}  // namespace

CellDefinition DefineLstm(const LstmCell& cell, GateWeights weights) {
  const bool projected = weights.projection.IsDefined();
  CellDefinition definition = {
      .shape = {.name = "an LSTM",
                .input_size = weights.input[0].size(0),
                .units = weights.input[0].size(1),
                .gates = kLstmGateCount,
                .state_size = weights.hidden[0].size(0),
                .has_cell_state = true,
                .has_projection = projected},
      .reference = std::bind_front(AdvanceLstmExactly, cell),
      .fused = std::bind_front(LstmKernels, cell, weights.peepholes, projected)};
  definition.weights = std::move(weights);
  if (HasStandardLstmGates(cell)) definition.onednn = OneDnnCell::kLstm;
  return definition;
}

}  // namespace gruve
