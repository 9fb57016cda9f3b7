// NumPy's .npy format: one array.

#ifndef GRUVE_IO_NPY_H_
#define GRUVE_IO_NPY_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Whether `bytes` start as an .npy file does.
bool IsNpy(std::string_view bytes);

// A packed copy of the array. Reads versions 1 to 3, in either byte order and either axis order.
absl::StatusOr<Tensor> FromNpy(std::string_view bytes);

// NumPy has no bfloat16, so that is written as float32.
absl::StatusOr<std::string> ToNpy(const Tensor& tensor);

}  // namespace gruve

#endif  // GRUVE_IO_NPY_H_
