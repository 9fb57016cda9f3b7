// The table in which requests look up models by name and version.

#ifndef GRUVE_REPOSITORY_MODEL_TABLE_H_
#define GRUVE_REPOSITORY_MODEL_TABLE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/session/session.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

// One version of a model, and its description.
struct LoadedModel {
  std::shared_ptr<const ServedModel> served;
  std::shared_ptr<const v1::ModelInfo> info;
};

// The served versions of one model, highest first.
using LoadedVersions = std::map<int64_t, LoadedModel, std::greater<>>;

// Whether a model is being served, as RepositoryIndex reports it.
struct ModelState {
  std::string name;
  int64_t version = 1;
  bool ready = false;
  // Why it is not ready or, if it is, why newer files are not served.
  std::string reason;
};

// Holds the models that are served, and keeps replaced ones for as long as a request or a session
// uses them. Thread-safe. It holds no lock while a model is loaded or freed.
class ModelTable {
 public:
  enum class Source : uint8_t { kFiles, kRpc };

  // These two return the given version, or else the highest one. They find only served versions.
  absl::StatusOr<LoadedModel> Lookup(const std::string& name,
                                     std::optional<int64_t> version = {}) const;
  absl::StatusOr<std::shared_ptr<const ServedModel>> Find(
      const std::string& name, std::optional<int64_t> version = {}) const;
  // Returns the served versions of a model, if it has any.
  LoadedVersions Versions(const std::string& name) const;
  // These two include models that failed to load.
  absl::StatusOr<v1::ModelInfo> Describe(const std::string& name) const;
  std::vector<v1::ModelInfo> List() const;
  // This also includes models that were unloaded but are still on disk.
  std::vector<ModelState> Index() const;
  // Returns every version in memory, served or not.
  std::vector<std::shared_ptr<const ServedModel>> InMemory() const;

  // Frees the retired models that several calls in a row have found unused. The table holds the
  // last reference until then, so that no worker spends time freeing a model.
  void FreeUnused();

 private:
  friend class ModelFolder;
  friend class Repository;

  struct Entry {
    // The highest version. `served` is null if it failed to load or is unloaded.
    LoadedModel model;
    // All served versions, including the highest.
    LoadedVersions versions;
    Source source = Source::kFiles;
    bool unloaded = false;
    std::string problem;
  };
  struct Retired {
    std::shared_ptr<const ServedModel> served;
    int unused_calls = 0;
  };

  // Returns the counters that the versions of `name` share, or new ones.
  std::shared_ptr<ModelCounters> CountersFor(const std::string& name) const;
  // Returns null unless such a model is in memory. Prefers `version`, and then a served version.
  std::shared_ptr<const ServedModel> WithFingerprint(const std::string& name, int64_t version,
                                                     const std::string& fingerprint) const;
  bool IsFromRpc(const std::string& name) const;

  // Makes `versions`, which must not be empty, the only served versions of their model. Replacing a
  // served model fails unless both it and its replacement come from files.
  absl::Status Publish(LoadedVersions versions, Source source);
  // Records why the newest files of `name` are not served. An empty `problem` clears that.
  void SetProblem(const std::string& name, int64_t version, const std::string& problem);
  // Adds a version for stored sessions, which takes no new requests.
  void KeepForSessions(std::shared_ptr<const ServedModel> served);
  // Stops serving a model. With `stays_listed`, Index still shows it.
  absl::Status Withdraw(const std::string& name, bool stays_listed);
  // Removes a model whose files are gone. Returns false if it was not being served from them.
  bool Forget(const std::string& name);

  const Entry* ListedEntry(const std::string& name) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<const LoadedModel*> ServedVersion(const std::string& name,
                                                   std::optional<int64_t> version) const
      ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  absl::Status UnknownModel(const std::string& name) const ABSL_SHARED_LOCKS_REQUIRED(mutex_);
  void Retire(Entry& entry, const LoadedVersions& staying = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  mutable SharedMutex mutex_;
  std::map<std::string, Entry> entries_ ABSL_GUARDED_BY(mutex_);
  std::vector<Retired> retired_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_TABLE_H_
