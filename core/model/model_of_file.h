// What is behind a LocalModel. This header is not installed.

#ifndef GRUVE_MODEL_MODEL_OF_FILE_H_
#define GRUVE_MODEL_MODEL_OF_FILE_H_

#include <string>

#include "gruve/import/import.h"
#include "gruve/model/local_model.h"

namespace gruve {

// Immutable.
struct ModelOfFile {
  // Finds the file, and names it, as a server would.
  static absl::StatusOr<ModelOfFile> Load(const std::filesystem::path& path,
                                          const LocalModelOptions& options);

  std::string name;
  int64_t version = 1;
  std::string format;
  std::string fingerprint;
  CompiledModel compiled;
};

const ModelOfFile& ContentsOf(const LocalModel& model);
// An imported session may run on the other form of its file.
const Model& ModelOf(const LocalSession& session);

}  // namespace gruve

#endif  // GRUVE_MODEL_MODEL_OF_FILE_H_
