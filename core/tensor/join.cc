#include "gruve/tensor/join.h"

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<Tensor> Concatenate(std::span<const Tensor> parts, int axis) {
  Shape sizes = parts.front().shape();
  sizes[axis] = 0;
  for (const Tensor& part : parts) sizes[axis] += part.size(axis);
  GRUVE_ASSIGN_OR_RETURN(Tensor whole, Tensor::Allocate(parts.front().type(), sizes));
  int64_t start = 0;
  for (const Tensor& part : parts) {
    GRUVE_RETURN_IF_ERROR(Copy(part, whole.Slice(axis, start, part.size(axis))));
    start += part.size(axis);
  }
  return whole;
}

}  // namespace gruve
