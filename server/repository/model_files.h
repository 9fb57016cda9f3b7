// What is on disk. Nothing here reads a model.

#ifndef GRUVE_REPOSITORY_MODEL_FILES_H_
#define GRUVE_REPOSITORY_MODEL_FILES_H_

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <system_error>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve {

using Paths = std::vector<std::filesystem::path>;
// The file of each version, highest first. More than one file is a conflict.
using VersionFiles = std::map<int64_t, Paths, std::greater<>>;

// In order, and without those whose names start with a dot.
Paths VisibleEntries(const std::filesystem::path& folder, std::error_code& error);

// By name, the models at `path`: a file NAME.EXT, or a folder of NAME.EXT, NAME/model.EXT and
// NAME/VERSION/model.EXT. Hidden entries and other files are ignored.
absl::StatusOr<std::map<std::string, VersionFiles>> FindModelFiles(
    const std::filesystem::path& path);

// Text that changes whenever one of `files` is written, replaced or removed, or a link to it turns.
std::string StampOf(const Paths& files);

// By the file system's clock. A missing file has not changed.
bool AnyChangedSince(const Paths& files, std::chrono::system_clock::time_point time);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_FILES_H_
