#ifndef GRUVE_REPOSITORY_MODEL_FOLDER_H_
#define GRUVE_REPOSITORY_MODEL_FOLDER_H_

#include <atomic>
#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "gruve/repository/model_table.h"
#include "gruve/repository/served_parts.h"
#include "gruve/repository/version_reader.h"

namespace gruve {

class Keeper;

// Keeps a table in step with the models on disk: of each, the highest version that loads, or those
// that its config.pbtxt selects. It logs what it does. Thread-safe: calls take turns, and can take
// as long as a load.
class ModelFolder {
 public:
  // Files that are being replaced can be missing for a while. So a change that removes a model,
  // a served version, its model.json or its config.pbtxt must last for this many looks.
  static constexpr int kLooksToBelieveALoss = 5;
  // If only some of an ONNX file and its data files are replaced, the others may be yet to come.
  // But what is served may itself be a mixture that this change repairs, so the wait has an end.
  static constexpr int kLooksToAwaitOtherParts = 120;

  // `table` must outlive it. `keeper` is null without a store.
  ModelFolder(std::filesystem::path path, const LoadOptions& options, ModelTable& table,
              Keeper* keeper)
      : path_(std::move(path)), options_(options), table_(table), keeper_(keeper) {}

  // These are as Repository describes them.
  absl::Status LoadAll();
  void Look();
  absl::Status Load(const std::string& name);
  absl::Status Unload(const std::string& name);
  absl::StatusOr<std::shared_ptr<const ServedModel>> FindStored(const std::string& name,
                                                                int64_t version,
                                                                const std::string& fingerprint);

  int64_t loads() const { return loads_; }
  int64_t failures() const { return failures_; }

 private:
  using WallTime = std::chrono::system_clock::time_point;

  struct Watched {
    ModelFiles files;
    std::map<int64_t, VersionReader> readers;
    std::weak_ptr<ModelCounters> counters;
    bool unloaded = false;
    bool had_model_json = false;
    bool had_triton_config = false;
    // The parts of each served version, when they were last known to belong together.
    std::map<int64_t, ServedParts> served_parts;
    // Why its config.pbtxt could not be followed, when that was last logged.
    absl::Status unmet_policy;
    // Whether some version is held back until its other parts are replaced.
    bool awaits_parts = false;
    // Why its files are held back for the sake of stored sessions, if they are.
    absl::Status strands_sessions;
    // The stamp at the last look, how long it has been so, and whether that has been acted on.
    std::string stamp;
    WallTime quiet_since;
    int64_t quiet_looks = 0;
    bool settled = false;
  };

  absl::Status Refresh();
  bool HasFiles(const std::string& name, int64_t version) const;
  void Look(const std::string& name, Watched& model);
  // Empty unless it is served from files.
  LoadedVersions Served(const std::string& name) const;
  // Covers every file that has a say in what is served.
  static std::string StampOfModel(Watched& model, const LoadedVersions& served);
  static bool HasLostFiles(const Watched& model, const LoadedVersions& served);
  // Empty if the files changed meanwhile, or it would have to give up a version whose files are
  // missing and may not. The error is that of the highest version that has one.
  std::optional<absl::Status> ServeBest(const std::string& name, Watched& model,
                                        WallTime quiet_since, bool may_go_back);
  // Returns `served`, which may be null, if the files still hold it, and otherwise reads them.
  std::optional<absl::StatusOr<LoadedModel>> LoadVersion(const std::string& name, int64_t version,
                                                         const LoadedModel* served, Watched& model,
                                                         WallTime quiet_since);
  // Finds a model for stored sessions in its version's files, whatever is in memory.
  absl::StatusOr<std::shared_ptr<const ServedModel>> ReadForStored(const std::string& name,
                                                                   int64_t version,
                                                                   const std::string& fingerprint);
  // Returns an error if stored sessions need weights that are not in `next`, in an archive or on
  // disk.
  absl::Status CheckStrandsNoSessions(const std::string& name, const LoadedVersions& next,
                                      const LoadedVersions& served);
  absl::Status Publish(const LoadedVersions& next, const LoadedVersions& served, Watched& model);
  // Without waiting for the files to be quiet.
  absl::Status ServeNow(const std::string& name, Watched& model);
  void ReportFailure(const std::string& name, int64_t version, const absl::Status& why);
  // Reports a failure.
  std::optional<absl::StatusOr<LoadedModel>> Read(const std::string& name, int64_t version,
                                                  WallTime quiet_since, LoadPurpose purpose);

  const std::filesystem::path path_;
  const LoadOptions options_;
  ModelTable& table_;
  Keeper* const keeper_;
  std::atomic<int64_t> loads_ = 0;
  std::atomic<int64_t> failures_ = 0;

  std::mutex mutex_;
  std::map<std::string, Watched> models_;
  // Why the path could not be read, when it last could not.
  absl::Status unreadable_;
  // A lone file's failure at the start is the caller's to report.
  bool logs_failures_ = true;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_FOLDER_H_
