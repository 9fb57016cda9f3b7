#ifndef GRUVE_REPOSITORY_MODEL_FOLDER_H_
#define GRUVE_REPOSITORY_MODEL_FOLDER_H_

#include <atomic>
#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "gruve/repository/model_table.h"
#include "gruve/repository/version_reader.h"

namespace gruve {

// Keeps a table in step with the models on disk: of each, the highest version that loads. It logs
// what it does. Thread-safe: calls take turns, and can take as long as a load.
class ModelFolder {
 public:
  // Files that are being replaced can be missing for a while. So a change that removes a model,
  // its served version or its model.json must last for this many looks.
  static constexpr int kLooksToBelieveALoss = 5;

  // `table` must outlive it.
  ModelFolder(std::filesystem::path path, const EngineOptions& options, ModelTable& table)
      : path_(std::move(path)), options_(options), table_(table) {}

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
    VersionFiles files;
    std::map<int64_t, VersionReader> readers;
    bool unloaded = false;
    bool had_config = false;
    // The stamp of each part of the served version, when they were last known to belong together.
    std::set<std::string> served_parts;
    // The stamp at the last look, how long it has been so, and whether that has been acted on.
    std::string stamp;
    WallTime quiet_since;
    int64_t quiet_looks = 0;
    bool settled = false;
  };

  absl::Status Refresh();
  void Look(const std::string& name, Watched& model);
  // Null unless it is served from files.
  std::shared_ptr<const ServedModel> Served(const std::string& name) const;
  // Empty if the files changed meanwhile, or it would have to go back to an older version and may
  // not. The error is that of the highest version.
  std::optional<absl::Status> ServeBest(const std::string& name, Watched& model,
                                        WallTime quiet_since, bool may_go_back);
  std::optional<absl::Status> ServeVersion(const std::string& name, int64_t version, Watched& model,
                                           WallTime quiet_since);
  // Without waiting for the files to be quiet.
  absl::Status ServeNow(const std::string& name, Watched& model);
  void ReportFailure(const std::string& name, int64_t version, const absl::Status& why);
  // Reports a failure.
  std::optional<absl::StatusOr<LoadedModel>> Read(const std::string& name, int64_t version,
                                                  WallTime quiet_since);

  const std::filesystem::path path_;
  const EngineOptions options_;
  ModelTable& table_;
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
