// float32 matrix products. Operands may have any strides, and `out` must not overlap them.
// Each sum runs in one fixed order, so a row's result does not depend on the rows beside it.

#ifndef GRUVE_KERNELS_DOT_H_
#define GRUVE_KERNELS_DOT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/tensor/activation.h"
#include "gruve/tensor/precision.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// [K]·[K] gives a scalar, [M,K]·[K] gives [M], [K]·[K,N] gives [N], and [M,K]·[K,N] gives [M,N].
// Does not allocate.
absl::Status Dot(const Tensor& a, const Tensor& b, const Tensor& out);

class PackedMatrix;

// Computes out = activation(a·matrix + bias), for `a` [...,K] and `out` [...,N]. Does not allocate.
absl::Status DotBuffered(const Tensor& a, const PackedMatrix& matrix, const Tensor& out,
                         const Activation& activation = {});

// A [K,N] matrix and an optional bias [N], copied into the order in which the kernel reads them.
// It is immutable, so threads may share it.
class PackedMatrix {
 public:
  static absl::StatusOr<PackedMatrix> Pack(const Tensor& matrix, const Tensor& bias = {},
                                           Precision precision = Precision::kFloat32);

  int64_t input_size() const { return panels_.depth(); }
  int64_t output_size() const { return output_size_; }

 private:
  friend absl::Status DotBuffered(const Tensor& a, const PackedMatrix& matrix, const Tensor& out,
                                  const Activation& activation);

  Panels panels_;
  int64_t output_size_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_KERNELS_DOT_H_
