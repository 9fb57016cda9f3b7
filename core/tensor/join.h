// Joins tensors along an axis.

#ifndef GRUVE_TENSOR_JOIN_H_
#define GRUVE_TENSOR_JOIN_H_

#include <span>

#include "gruve/tensor/tensor.h"

namespace gruve {

// Returns a new tensor. There must be at least one part, and all must have `axis`.
absl::StatusOr<Tensor> Concatenate(std::span<const Tensor> parts, int axis);

}  // namespace gruve

#endif  // GRUVE_TENSOR_JOIN_H_
