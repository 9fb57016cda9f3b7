// Finds the files of models on disk, and detects changes to them. It reads only config.pbtxt.

#ifndef GRUVE_REPOSITORY_MODEL_FILES_H_
#define GRUVE_REPOSITORY_MODEL_FILES_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/import/version_files.h"

namespace gruve {

struct VersionFiles {
  // The model's file. More than one is a conflict.
  Paths model;
  // Empty if there is none.
  std::filesystem::path triton_config;
};

// Which versions to serve: the highest `count` that load, out of those that it allows.
struct VersionPolicy {
  size_t count = 1;
  // Empty to allow all.
  std::set<int64_t> specific;

  bool Allows(int64_t version) const { return specific.empty() || specific.contains(version); }
};

struct ModelFiles {
  // Highest first. It may be empty if there is a config.pbtxt.
  std::map<int64_t, VersionFiles, std::greater<>> versions;
  std::filesystem::path triton_config;
  // The stamp of the config.pbtxt, taken before `policy` was read from it.
  std::string triton_config_stamp;
  // An error if the config.pbtxt is refused.
  absl::StatusOr<VersionPolicy> policy = VersionPolicy();
};

// Returns the models at `path` by name. `path` is a file NAME.EXT, or a folder of NAME.EXT,
// NAME/model.EXT and NAME/VERSION/model.EXT, unless NAME/config.pbtxt gives another file name.
// A file in an unsupported format is returned too, so that it can be reported, unless the same
// version also has a supported file. Hidden entries and other files are ignored.
absl::StatusOr<std::map<std::string, ModelFiles>> FindModelFiles(const std::filesystem::path& path);

// Returns a stamp: text that changes whenever one of `files` is written, replaced or removed, or a
// symlink to it is repointed.
std::string StampOf(const Paths& files);

// Compares each file's ctime. A missing file counts as unchanged.
bool AnyChangedSince(const Paths& files, std::chrono::system_clock::time_point time);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_FILES_H_
