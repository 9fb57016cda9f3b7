#ifndef GRUVE_REPOSITORY_MODEL_FILES_H_
#define GRUVE_REPOSITORY_MODEL_FILES_H_

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve {

struct ModelFiles {
  int64_t version = 1;
  // More than one is a conflict.
  std::vector<std::filesystem::path> files;
};

// By name, the highest version of each model at `path`: a file NAME.EXT, or a folder of NAME.EXT,
// NAME/model.EXT and NAME/VERSION/model.EXT. Hidden entries and other files are ignored.
absl::StatusOr<std::map<std::string, ModelFiles>> FindModelFiles(const std::filesystem::path& path);

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_MODEL_FILES_H_
