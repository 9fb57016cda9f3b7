// Element-wise arithmetic on tensors of any layout. Nothing here allocates.
//
// Operands broadcast to `out` as NumPy does, and share one type: float32, int64 or int32. `out`
// may be one of the operands, but must not overlap one otherwise. Integers wrap, integer division
// truncates, and an integer division by zero is an error. Min and Max propagate NaN.

#ifndef GRUVE_TENSOR_ELEMENTWISE_H_
#define GRUVE_TENSOR_ELEMENTWISE_H_

#include "absl/status/status.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

absl::Status Add(const Tensor& a, const Tensor& b, const Tensor& out);
absl::Status Sub(const Tensor& a, const Tensor& b, const Tensor& out);
absl::Status Multiply(const Tensor& a, const Tensor& b, const Tensor& out);
absl::Status Div(const Tensor& a, const Tensor& b, const Tensor& out);
absl::Status Min(const Tensor& a, const Tensor& b, const Tensor& out);
absl::Status Max(const Tensor& a, const Tensor& b, const Tensor& out);

// These take only float32 tensors.
absl::Status Add(const Tensor& a, float b, const Tensor& out);
absl::Status Sub(const Tensor& a, float b, const Tensor& out);
absl::Status Multiply(const Tensor& a, float b, const Tensor& out);
absl::Status Div(const Tensor& a, float b, const Tensor& out);

// Sets each element of `accumulator` to the larger (or smaller) of its own absolute value and that
// of the matching element of `values`.
absl::Status AbsMax(const Tensor& values, const Tensor& accumulator);
absl::Status AbsMin(const Tensor& values, const Tensor& accumulator);

// Whether `values` hold neither NaN nor infinity.
bool AllFinite(std::span<const float> values);

}  // namespace gruve

#endif  // GRUVE_TENSOR_ELEMENTWISE_H_
