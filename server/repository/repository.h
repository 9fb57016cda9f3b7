#ifndef GRUVE_REPOSITORY_REPOSITORY_H_
#define GRUVE_REPOSITORY_REPOSITORY_H_

#include <filesystem>
#include <map>
#include <memory>
#include <shared_mutex>
#include <span>
#include <string>
#include <vector>

#include "gruve/session/session.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

// The models that are served, and those that failed to load. Thread-safe. A model that leaves it
// lives on for as long as a request or a session uses it.
class Repository {
 public:
  explicit Repository(const EngineOptions& options) : options_(options) {}

  // Logs how each model fared. It is an error if `path` cannot be read, or is one file that fails.
  absl::Status LoadFiles(const std::filesystem::path& path);
  absl::StatusOr<v1::ModelInfo> LoadWeights(const std::string& name,
                                            std::span<const NamedTensor> weights, ResetForm reset);
  absl::Status Unload(const std::string& name);

  absl::StatusOr<std::shared_ptr<const ServedModel>> Find(const std::string& name) const;
  absl::StatusOr<v1::ModelInfo> Describe(const std::string& name) const;
  std::vector<v1::ModelInfo> List() const;

 private:
  struct Entry {
    v1::ModelInfo info;
    // Null if it failed to load.
    std::shared_ptr<const ServedModel> served;
  };

  static absl::StatusOr<Entry> MakeEntry(const std::string& name, int64_t version,
                                         std::string_view format,
                                         absl::StatusOr<std::shared_ptr<const Model>> model);
  // With the mutex held.
  absl::Status UnknownModel(const std::string& name) const;

  const EngineOptions options_;
  mutable std::shared_mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_REPOSITORY_H_
