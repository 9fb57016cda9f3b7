#include "gruve/recurrent/cell_definition.h"

#include <algorithm>

#include "gruve/kernels/quantize.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<GateWeights> RoundedTo(Precision precision, GateWeights weights) {
  for (size_t gate = 0; gate < weights.input.size(); ++gate) {
    for (Tensor* matrix : {&weights.input[gate], &weights.hidden[gate]}) {
      GRUVE_ASSIGN_OR_RETURN(*matrix, RoundedTo(precision, *matrix));
    }
    const int64_t units = weights.input[gate].size(1);
    for (Tensor* bias : {&weights.input_bias[gate], &weights.hidden_bias[gate]}) {
      GRUVE_ASSIGN_OR_RETURN(*bias, bias->IsDefined() ? CopyOf(*bias) : Zeros({units}));
    }
  }
  if (weights.peepholes.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(weights.peepholes, CopyOf(weights.peepholes));
  }
  if (weights.projection.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(weights.projection, RoundedTo(precision, weights.projection));
  }
  return weights;
}

Doubles AffineExactly(const Doubles& x, const Tensor& matrix, const Tensor& bias) {
  Doubles sums(matrix.size(1));
  if (bias.IsDefined()) std::ranges::copy(bias.values<float>(), sums.begin());
  const float* weight = matrix.data<float>();
  for (const double value : x) {
    for (double& sum : sums) sum += value * *weight++;
  }
  return sums;
}

double ClipAndActivateExactly(std::optional<float> clip, const Activation& activation, double x) {
  return ActivateExactly(activation, clip ? std::clamp<double>(x, -*clip, *clip) : x);
}

}  // namespace gruve
