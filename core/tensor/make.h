// Functions that make packed tensors.

#ifndef GRUVE_TENSOR_MAKE_H_
#define GRUVE_TENSOR_MAKE_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// `values` are in row-major order, and their count must match `sizes`.
absl::StatusOr<Tensor> Create(const Shape& sizes, const std::vector<float>& values);
absl::StatusOr<Tensor> CreateInts(const Shape& sizes, const std::vector<int64_t>& values);

absl::StatusOr<Tensor> Zeros(const Shape& sizes, DataType type = DataType::kFloat32);
absl::StatusOr<Tensor> Ones(const Shape& sizes, DataType type = DataType::kFloat32);

// Returns float32 values uniform in [low, high]. A seed gives the same values on every machine.
absl::StatusOr<Tensor> Random(const Shape& sizes, uint64_t seed, float low = 0, float high = 1);

// Fills slice `index` of the outermost axis of a 4-D tensor, with one value or with a 3-D tensor.
absl::Status FillOuter(const Tensor& tensor, int64_t index, float value);
absl::Status FillOuter(const Tensor& tensor, int64_t index, const Tensor& slice);

}  // namespace gruve

#endif  // GRUVE_TENSOR_MAKE_H_
