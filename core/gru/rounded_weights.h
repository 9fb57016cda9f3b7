#ifndef GRUVE_GRU_ROUNDED_WEIGHTS_H_
#define GRUVE_GRU_ROUNDED_WEIGHTS_H_

#include "absl/status/statusor.h"
#include "gruve/gru/cell.h"
#include "gruve/kernels/quantize.h"
#include "gruve/tensor/status.h"

namespace gruve {

// The same biases, and packed copies of the matrices with the values that `precision` holds.
inline absl::StatusOr<GruWeights> RoundedTo(Precision precision, GruWeights weights) {
  for (int gate = 0; gate < kGateCount; ++gate) {
    for (Tensor* matrix : {&weights.input[gate], &weights.hidden[gate]}) {
      GRUVE_ASSIGN_OR_RETURN(*matrix, RoundedTo(precision, *matrix));
    }
  }
  return weights;
}

}  // namespace gruve

#endif  // GRUVE_GRU_ROUNDED_WEIGHTS_H_
