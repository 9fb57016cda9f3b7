// The models that the server has, and how they are loaded and unloaded.

#ifndef GRUVE_REPOSITORY_REPOSITORY_H_
#define GRUVE_REPOSITORY_REPOSITORY_H_

#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "gruve/repository/model_table.h"
#include "gruve/repository/version_reader.h"

namespace gruve {

class SessionPersister;
class ModelFolder;

// Adds loading and unloading to the table of models. Thread-safe. The methods declared here can
// block for as long as a load takes, so workers must call only those of ModelTable.
class Repository : public ModelTable {
 public:
  struct Counters {
    int64_t loads = 0;
    int64_t load_failures = 0;
  };

  explicit Repository(const EngineOptions& options);
  ~Repository();

  // Enables archives of models in the state store. Call it before any model is loaded. Its argument
  // must outlive the last call that loads or finds a model.
  void UseStore(SessionPersister& persister);

  // Loads the models at `path`, and logs the result for each. Call it at most once, before other
  // threads use the repository. Fails if `path` cannot be read, or is a single file that does not
  // load.
  absl::Status LoadFiles(const std::filesystem::path& path);
  // Reloads the models whose files have changed, and have been unchanged since the previous call.
  void PollForChanges();
  // Loads a model from its files now, even if it was unloaded. If that fails, the previous version
  // keeps serving.
  absl::Status Load(const std::string& name);
  absl::StatusOr<v1::ModelInfo> LoadWeights(const std::string& name,
                                            std::span<const NamedTensor> weights, ResetForm reset);
  // The model stays unloaded, even if its files change, until Load is called or the files are
  // removed.
  absl::Status Unload(const std::string& name);

  // Returns the model that a stored session ran on: any version in memory with that fingerprint, or
  // else `version` from disk, or else its archive in the store.
  absl::StatusOr<std::shared_ptr<const ServedModel>> FindStored(const std::string& name,
                                                                int64_t version,
                                                                const std::string& fingerprint);

  // Returns the counts of loads from files. Does not block.
  Counters counters() const;

 private:
  absl::StatusOr<std::shared_ptr<const ServedModel>> LoadFromStore(const std::string& name,
                                                                   int64_t version,
                                                                   const std::string& fingerprint);

  LoadOptions options_;
  SessionPersister* persister_ = nullptr;
  // Held while an archive is loaded, so that many sessions which need the same one load it once.
  Mutex archive_mutex_;
  std::unique_ptr<ModelFolder> folder_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_REPOSITORY_H_
