// What a Precision does to the values of a matrix.

#ifndef GRUVE_KERNELS_QUANTIZE_H_
#define GRUVE_KERNELS_QUANTIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// What 1 stands for in a column of int8, given float32 [K,N]. NaN if the column is not finite.
float Int8Scale(const Tensor& matrix, int64_t column);
int8_t ToInt8(float weight, float scale);

// A packed copy of float32 [K,N], with the values that `precision` holds.
absl::StatusOr<Tensor> RoundedTo(Precision precision, const Tensor& matrix);

}  // namespace gruve

#endif  // GRUVE_KERNELS_QUANTIZE_H_
