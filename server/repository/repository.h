#ifndef GRUVE_REPOSITORY_REPOSITORY_H_
#define GRUVE_REPOSITORY_REPOSITORY_H_

#include <filesystem>
#include <memory>
#include <mutex>
#include <span>
#include <string>

#include "gruve/repository/model_table.h"
#include "gruve/repository/version_reader.h"

namespace gruve {

class Keeper;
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

  // Lets it keep models in the store, and find them there. Call it before any model is loaded.
  // `keeper` must last until the last call that loads or finds one.
  void UseStore(Keeper& keeper);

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
  // `version` from disk, or else its archive in the store.
  absl::StatusOr<std::shared_ptr<const ServedModel>> FindStored(const std::string& name,
                                                                int64_t version,
                                                                const std::string& fingerprint);

  // Of files. It never waits.
  Counters counters() const;

 private:
  absl::StatusOr<std::shared_ptr<const ServedModel>> LoadFromStore(const std::string& name,
                                                                   int64_t version,
                                                                   const std::string& fingerprint);

  LoadOptions options_;
  Keeper* keeper_ = nullptr;
  // Many sessions may ask for the same archive at once, and it is loaded for the first.
  std::mutex archive_mutex_;
  std::unique_ptr<ModelFolder> folder_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_REPOSITORY_H_
