#include "gruve/gru/onednn_common.h"

#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<OneDnnWeights> ToOneDnnWeights(const GruCell& cell, const GruWeights& weights) {
  const int64_t units = cell.hidden_size;
  OneDnnWeights plain;
  GRUVE_ASSIGN_OR_RETURN(plain.input, Zeros({cell.input_size, kGateCount, units}));
  GRUVE_ASSIGN_OR_RETURN(plain.hidden, Zeros({units, kGateCount, units}));
  GRUVE_ASSIGN_OR_RETURN(plain.bias, Zeros({kGateCount + 1, units}));
  const auto add_bias = [&](const Tensor& bias, int part) {
    for (int64_t i = 0; i < bias.element_count(); ++i) {
      plain.bias.data<float>()[part * units + i] += bias.data<float>()[i * bias.dims().stride()];
    }
  };
  for (int gate = 0; gate < kGateCount; ++gate) {
    GRUVE_RETURN_IF_ERROR(Copy(weights.input[gate], plain.input.At(gate, 1)));
    GRUVE_RETURN_IF_ERROR(Copy(weights.hidden[gate], plain.hidden.At(gate, 1)));
    const bool apart = gate == kCandidateGate && cell.reset == ResetForm::kAfter;
    add_bias(weights.input_bias[gate], gate);
    add_bias(weights.hidden_bias[gate], apart ? kGateCount : gate);
  }
  return plain;
}

}  // namespace gruve
