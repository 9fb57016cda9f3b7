// A model as one string of bytes, for the state store. docs/reliability.md has the format.

#ifndef GRUVE_REPOSITORY_MODEL_ARCHIVE_H_
#define GRUVE_REPOSITORY_MODEL_ARCHIVE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/gru/cell.h"
#include "gruve/repository/model_files.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// The limit on a model's files or weights together. The server holds each archive in memory too,
// and the store is blocked while it writes one.
inline constexpr int64_t kMaxArchivedBytes = 64 << 20;

// ArchiveOfFiles and ArchiveOfWeights return null for a model larger than kMaxArchivedBytes.

// The model's own file must be the first of `files`.
absl::StatusOr<std::shared_ptr<const std::string>> ArchiveOfFiles(Paths files);
absl::StatusOr<std::shared_ptr<const std::string>> ArchiveOfWeights(
    std::span<const NamedTensor> weights, ResetForm reset);

// The contents of an archive. Its files are in a temporary folder for as long as this lives.
class UnpackedArchive {
 public:
  static absl::StatusOr<std::unique_ptr<UnpackedArchive>> Unpack(std::string_view archive);
  UnpackedArchive(const UnpackedArchive&) = delete;
  UnpackedArchive& operator=(const UnpackedArchive&) = delete;
  ~UnpackedArchive();

  // It has no model file if the archive is of weights.
  const VersionFiles& files() const { return files_; }
  const NamedTensors& weights() const { return weights_; }
  ResetForm reset() const { return reset_; }

 private:
  UnpackedArchive() = default;

  absl::Status AddFile(const std::filesystem::path& relative, std::string_view bytes);
  absl::Status SetWeights(const std::string& message);

  std::filesystem::path folder_;
  VersionFiles files_;
  NamedTensors weights_;
  ResetForm reset_ = ResetForm::kAfter;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_ARCHIVE_H_
