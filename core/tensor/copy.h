// Copying of tensors between any two layouts and types. Only CopyOf and Packed allocate.

#ifndef GRUVE_TENSOR_COPY_H_
#define GRUVE_TENSOR_COPY_H_

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Writes `from`, broadcast as NumPy does, into `to`. They must not overlap. If the types differ,
// floats round to nearest, a float becomes an integer by truncation (saturating; NaN gives 0), an
// integer wraps into a narrower one, and whatever is not zero becomes true.
absl::Status Copy(const Tensor& from, const Tensor& to);

// Returns a new, packed tensor with the same values.
absl::StatusOr<Tensor> CopyOf(const Tensor& tensor);
absl::StatusOr<Tensor> CopyOf(const Tensor& tensor, DataType type);

// Returns `tensor` itself if it is fully packed and has `type`, and otherwise a packed copy.
absl::StatusOr<Tensor> Packed(const Tensor& tensor, DataType type);

}  // namespace gruve

#endif  // GRUVE_TENSOR_COPY_H_
