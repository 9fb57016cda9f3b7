// NumPy's file formats. An .npy file holds one array. An .npz file is a zip archive with an entry
// NAME.npy for each array.

#ifndef GRUVE_IO_NPY_H_
#define GRUVE_IO_NPY_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

bool IsNpy(std::string_view bytes);

// Returns a packed copy of the array. Reads versions 1 to 3, in either byte order and axis order.
absl::StatusOr<Tensor> FromNpy(std::string_view bytes);

// NumPy has no bfloat16, so that is written as float32.
absl::StatusOr<std::string> ToNpy(const Tensor& tensor);

// Returns packed copies of the arrays, in the archive's order. zip.h gives the limits.
absl::StatusOr<NamedTensors> FromNpz(std::string_view bytes);

// Returns an uncompressed archive. Names must differ. An unnamed tensor is called arr_INDEX.
absl::StatusOr<std::string> ToNpz(std::span<const NamedTensor> tensors);

}  // namespace gruve

#endif  // GRUVE_IO_NPY_H_
