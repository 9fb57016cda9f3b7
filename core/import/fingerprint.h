// Fingerprints: 16 hexadecimal digits that identify a model. Stored sessions hold them, so what is
// hashed must never change. docs/operations.md has the definition.

#ifndef GRUVE_IMPORT_FINGERPRINT_H_
#define GRUVE_IMPORT_FINGERPRINT_H_

#include <filesystem>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/gru/cell.h"
#include "gruve/import/version_files.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
};

// Hashes a file as if the bytes in `as_zeros` were zero. The ranges must be sorted, and must not
// overlap.
absl::StatusOr<std::string> HashOfFile(const std::filesystem::path& path,
                                       std::span<const ByteRange> as_zeros = {});

// Hashes the bytes of the files, and the settings in model.json that affect results.
absl::StatusOr<std::string> FingerprintOfFiles(const std::filesystem::path& file, Paths data_files);

// `weights` must be fully packed. Their order does not matter.
std::string FingerprintOfWeights(std::span<const NamedTensor> weights, ResetForm reset);

}  // namespace gruve

#endif  // GRUVE_IMPORT_FINGERPRINT_H_
