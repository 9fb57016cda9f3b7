#ifndef GRUVE_REPOSITORY_REPOSITORY_H_
#define GRUVE_REPOSITORY_REPOSITORY_H_

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "gruve/repository/model_table.h"

namespace gruve {

class ModelFolder;

// The table of models, and the ways in and out of it. Thread-safe. What is declared here can take
// as long as a load, so it is not for workers; what the table declares is.
class Repository : public ModelTable {
 public:
  struct Counters {
    int64_t loads = 0;
    int64_t load_failures = 0;
  };

  explicit Repository(const EngineOptions& options);
  ~Repository();

  // Call it at most once, before other threads use this. It logs how each model fared, and is an
  // error if `path` cannot be read, or is one file that fails.
  absl::Status LoadFiles(const std::filesystem::path& path);
  // Acts on the changes to that path which were already there at the previous call.
  void LookForChanges();
  // From that path, now, even if it was unloaded. On an error, what was served still is.
  absl::Status Load(const std::string& name);
  absl::StatusOr<v1::ModelInfo> LoadWeights(const std::string& name,
                                            std::span<const NamedTensor> weights, ResetForm reset);
  // It stays unloaded, whatever is written to its files, until Load or until they are removed.
  absl::Status Unload(const std::string& name);

  // The model that a stored session ran on: any version in memory with that fingerprint, or else
  // `version` from disk.
  absl::StatusOr<std::shared_ptr<const ServedModel>> FindStored(
      const std::string& name, int64_t version, const std::string& fingerprint) const;

  // Of files. It never waits.
  Counters counters() const;

 private:
  const EngineOptions options_;
  std::unique_ptr<ModelFolder> folder_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_REPOSITORY_H_
