// Reading and writing of whole files, as bytes or as tensors. Errors name the file.

#ifndef GRUVE_TENSOR_FILE_H_
#define GRUVE_TENSOR_FILE_H_

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

inline constexpr int64_t kMaxFileBytes = (int64_t{1} << 31) - 1;

// Reads a regular file, a pipe or a device to its end.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     int64_t max_bytes = kMaxFileBytes);
// Replaces a regular file atomically. A pipe, a device or /dev/stdout is written in place.
absl::Status WriteFile(const std::filesystem::path& path, std::string_view bytes);

// Returns the named arrays of an .npz file, or the one unnamed array of an .npy or CSV file. The
// content decides the format. If `csv_columns` is not 0, each CSV row must have that many values.
absl::StatusOr<NamedTensors> FromFile(const std::filesystem::path& path, int64_t csv_columns = 0);
absl::StatusOr<NamedTensors> FromFileBytes(std::string_view bytes, int64_t csv_columns = 0);

// Writes .npz, .npy or CSV, by the extension. The last two hold one tensor. A pipe or a device
// without an extension, such as /dev/stdout, gets CSV.
absl::Status ToFile(const std::filesystem::path& path, std::span<const NamedTensor> tensors);

}  // namespace gruve

#endif  // GRUVE_TENSOR_FILE_H_
