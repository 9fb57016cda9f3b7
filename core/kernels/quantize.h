// Rounding of weight matrices to bfloat16 and int8.

#ifndef GRUVE_KERNELS_QUANTIZE_H_
#define GRUVE_KERNELS_QUANTIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Returns the int8 scale of a column of float32 [K,N], or NaN if the column is not finite.
float Int8Scale(const Tensor& matrix, int64_t column);
int8_t ToInt8(float weight, float scale);

// Returns a packed copy of float32 [K,N], with each value rounded to `precision`.
absl::StatusOr<Tensor> RoundedTo(Precision precision, const Tensor& matrix);

}  // namespace gruve

#endif  // GRUVE_KERNELS_QUANTIZE_H_
