// Reloads models as their files change.

#ifndef GRUVE_REPOSITORY_MODEL_FOLDER_H_
#define GRUVE_REPOSITORY_MODEL_FOLDER_H_

#include <atomic>
#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "gruve/base/mutex.h"
#include "gruve/repository/model_table.h"
#include "gruve/repository/served_parts.h"
#include "gruve/repository/version_reader.h"

namespace gruve {

class SessionPersister;

// Keeps a ModelTable up to date with the models on disk. Of each model it serves the highest
// version that loads, or the versions that config.pbtxt selects. Thread-safe: one call runs at a
// time, and can take as long as a load.
class ModelFolder {
 public:
  // Files that are being replaced can be missing for a while. So the removal of a model, a served
  // version, its model.json or its config.pbtxt takes effect only after this many polls.
  static constexpr int kPollsToConfirmRemoval = 5;
  // If only some of an ONNX file and its data files are replaced, the rest may still be being
  // copied. The wait is bounded, since the change may instead repair a mismatched set of files.
  static constexpr int kPollsToAwaitOtherParts = 120;

  // `table` must outlive it. `persister` is null without a store.
  ModelFolder(std::filesystem::path path, const LoadOptions& options, ModelTable& table,
              SessionPersister* persister)
      : path_(std::move(path)), options_(options), table_(table), persister_(persister) {}

  // These implement the methods in repository.h. LoadAll implements LoadFiles.
  absl::Status LoadAll();
  void Poll();
  absl::Status Load(const std::string& name);
  absl::Status Unload(const std::string& name);
  absl::StatusOr<std::shared_ptr<const ServedModel>> FindStored(const std::string& name,
                                                                int64_t version,
                                                                const std::string& fingerprint);

  int64_t loads() const { return loads_; }
  int64_t failures() const { return failures_; }

 private:
  using WallTime = std::chrono::system_clock::time_point;

  struct WatchedModel {
    ModelFiles files;
    std::map<int64_t, VersionReader> readers;
    std::weak_ptr<ModelCounters> counters;
    bool unloaded = false;
    bool had_model_json = false;
    bool had_triton_config = false;
    // The parts of each served version, when they were last known to belong together.
    std::map<int64_t, ServedParts> served_parts;
    // The last logged error about a config.pbtxt that could not be applied.
    absl::Status unmet_policy;
    // Whether some version is held back until its other parts are replaced.
    bool awaits_parts = false;
    // The reason that stored sessions block a reload, or OK.
    absl::Status reload_blocker;
    // `stamp` is the stamp of the model's files at the last poll. It has not changed since
    // `quiet_since`, which is `quiet_polls` polls ago. `settled` means that this change has been
    // handled.
    std::string stamp;
    WallTime quiet_since;
    int64_t quiet_polls = 0;
    bool settled = false;
  };

  absl::Status Refresh() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool HasFiles(const std::string& name, int64_t version) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Poll(const std::string& name, WatchedModel& model) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns the versions of `name` that are served from files.
  LoadedVersions Served(const std::string& name) const;
  // Returns a stamp of every file that affects which versions are served, and how.
  static std::string StampOfModel(WatchedModel& model, const LoadedVersions& served);
  static bool HasLostFiles(const WatchedModel& model, const LoadedVersions& served);
  // Loads and publishes the versions that should be served. Returns the error of the highest
  // version that failed. Returns nothing, and changes nothing, if a file changed meanwhile, or if
  // it would drop a served version whose files are missing and `may_drop_missing` is false.
  std::optional<absl::Status> ServeBest(const std::string& name, WatchedModel& model,
                                        WallTime quiet_since, bool may_drop_missing)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns `served` if it still matches the files. Otherwise, or if it is null, loads the files.
  std::optional<absl::StatusOr<LoadedModel>> LoadVersion(const std::string& name, int64_t version,
                                                         const LoadedModel* served,
                                                         WatchedModel& model, WallTime quiet_since)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Loads a model for stored sessions from its version's files, without looking in memory first.
  absl::StatusOr<std::shared_ptr<const ServedModel>> ReadForStored(const std::string& name,
                                                                   int64_t version,
                                                                   const std::string& fingerprint)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Returns an error if stored sessions need weights that are not in `next`, in an archive or on
  // disk.
  absl::Status CheckStoredSessions(const std::string& name, const LoadedVersions& next,
                                   const LoadedVersions& served)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Publish(const LoadedVersions& next, const LoadedVersions& served,
                       WatchedModel& model);
  // Like ServeBest, but without waiting for the files to stop changing.
  absl::Status ServeNow(const std::string& name, WatchedModel& model)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReportFailure(const std::string& name, int64_t version, const absl::Status& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Reads one version from disk, and logs any failure. Returns nothing if a file changed meanwhile.
  std::optional<absl::StatusOr<LoadedModel>> Read(const std::string& name, int64_t version,
                                                  WallTime quiet_since, LoadPurpose purpose)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::filesystem::path path_;
  const LoadOptions options_;
  ModelTable& table_;
  SessionPersister* const persister_;
  std::atomic<int64_t> loads_ = 0;
  std::atomic<int64_t> failures_ = 0;

  Mutex mutex_;
  std::map<std::string, WatchedModel> models_ ABSL_GUARDED_BY(mutex_);
  // The error from the last read of `path_`, or OK.
  absl::Status unreadable_ ABSL_GUARDED_BY(mutex_);
  // False while a server's single model file is first loaded, since the caller reports that
  // failure.
  bool logs_failures_ ABSL_GUARDED_BY(mutex_) = true;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_FOLDER_H_
