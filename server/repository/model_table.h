#ifndef GRUVE_REPOSITORY_MODEL_TABLE_H_
#define GRUVE_REPOSITORY_MODEL_TABLE_H_

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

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

// How a name stands.
struct ModelState {
  std::string name;
  int64_t version = 1;
  bool ready = false;
  // Why it is not ready or, if it is, why newer files are not served.
  std::string reason;
};

// The models in memory: those that are served, and those that were, for as long as a request or a
// session uses them. Thread-safe. No lock is held while a model is loaded or freed.
class ModelTable {
 public:
  enum class Source : uint8_t { kFiles, kRpc };

  // Without a version, the highest that is served. Only served versions take new requests.
  absl::StatusOr<LoadedModel> Lookup(const std::string& name,
                                     std::optional<int64_t> version = {}) const;
  absl::StatusOr<std::shared_ptr<const ServedModel>> Find(
      const std::string& name, std::optional<int64_t> version = {}) const;
  // Empty unless the model is served.
  LoadedVersions Versions(const std::string& name) const;
  // These two include models that failed to load.
  absl::StatusOr<v1::ModelInfo> Describe(const std::string& name) const;
  std::vector<v1::ModelInfo> List() const;
  // This also has those that are unloaded but still on disk.
  std::vector<ModelState> Index() const;
  // Every version in memory, served or not.
  std::vector<std::shared_ptr<const ServedModel>> InMemory() const;

  // Frees the models that are no longer served, and have had no user at several calls in a row.
  // Until then the table holds them, so that the work of freeing falls on no worker.
  void FreeUnused();

 private:
  friend class ModelFolder;
  friend class Repository;

  struct Entry {
    // The highest version. `served` is null if it failed to load or is unloaded.
    LoadedModel model;
    // All that are served, that one included.
    LoadedVersions versions;
    Source source = Source::kFiles;
    bool unloaded = false;
    std::string problem;
  };
  struct Retired {
    std::shared_ptr<const ServedModel> served;
    int unused_calls = 0;
  };

  // Those that the versions of `name` share, or new ones.
  std::shared_ptr<ModelCounters> CountersFor(const std::string& name) const;
  // Null unless it is in memory. Among several, it prefers `version`, and then one that is served.
  std::shared_ptr<const ServedModel> WithFingerprint(const std::string& name, int64_t version,
                                                     const std::string& fingerprint) const;
  bool IsFromRpc(const std::string& name) const;

  // Serves just `versions`, which must not be empty. Only files replace a served model, and only
  // one that came from files.
  absl::Status Publish(LoadedVersions versions, Source source);
  // Says why the newest files of `name` are not served. An empty `problem` says that they are.
  void SetProblem(const std::string& name, int64_t version, const std::string& problem);
  // Holds a version that takes no new requests.
  void Keep(std::shared_ptr<const ServedModel> served);
  // With `stays_listed`, Index goes on showing it.
  absl::Status Withdraw(const std::string& name, bool stays_listed);
  // For a model whose files are gone. False if it was not being served from them.
  bool Forget(const std::string& name);

  // These are called with the mutex held.
  const Entry* ListedEntry(const std::string& name) const;
  absl::StatusOr<const LoadedModel*> ServedVersion(const std::string& name,
                                                   std::optional<int64_t> version) const;
  absl::Status UnknownModel(const std::string& name) const;
  void Retire(Entry& entry, const LoadedVersions& staying = {});

  mutable std::shared_mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::vector<Retired> retired_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_TABLE_H_
