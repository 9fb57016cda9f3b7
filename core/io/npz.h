// NumPy's .npz format: a zip archive with an entry NAME.npy for each array.

#ifndef GRUVE_IO_NPZ_H_
#define GRUVE_IO_NPZ_H_

#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Packed copies of the arrays, in the archive's order. zip.h gives the limits.
absl::StatusOr<NamedTensors> FromNpz(std::string_view bytes);

// Uncompressed. Names must differ. A tensor without a name is called arr_INDEX, as in NumPy.
absl::StatusOr<std::string> ToNpz(std::span<const NamedTensor> tensors);

}  // namespace gruve

#endif  // GRUVE_IO_NPZ_H_
