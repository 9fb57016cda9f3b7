// Finds the file of each version in a model's folder.

#ifndef GRUVE_IMPORT_VERSION_FILES_H_
#define GRUVE_IMPORT_VERSION_FILES_H_

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <system_error>
#include <vector>

namespace gruve {

inline constexpr char kTritonConfigName[] = "config.pbtxt";

using Paths = std::vector<std::filesystem::path>;
// The model's file in each version, highest first. More than one file is a conflict.
using VersionPaths = std::map<int64_t, Paths, std::greater<>>;

// Returns a folder's entries in sorted order, without those whose names start with a dot.
Paths VisibleEntries(const std::filesystem::path& folder, std::error_code& error);

// A broken symlink counts as a model file, so that it is reported. A pipe does not, since reading
// it would block. Some formats that are not read are folders.
bool IsModelFile(const std::filesystem::path& path);

// Adds FOLDER/FILE as version 1, and each FOLDER/VERSION/FILE. FILE is `file_name` if that is not
// empty, or else model.EXT.
void AddVersionsInFolder(VersionPaths& versions, const std::filesystem::path& folder,
                         const std::string& file_name);

// A checkpoint or a converted copy is often left beside the model's file. This drops each file that
// has one of a preferred kind in its version.
void DropLeftoverFiles(VersionPaths& versions, const std::filesystem::path& folder);

}  // namespace gruve

#endif  // GRUVE_IMPORT_VERSION_FILES_H_
