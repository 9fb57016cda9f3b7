// From a model's file to a model.

#ifndef GRUVE_IMPORT_IMPORT_H_
#define GRUVE_IMPORT_IMPORT_H_

#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/model.h"

namespace gruve {

// The format that the extension of `file` stands for, such as "onnx"; empty if it is no model's.
std::string_view FormatOf(const std::filesystem::path& file);

// A model as its files give it, before it is compiled.
struct ImportedGraph {
  Graph graph;
  ModelHints hints;
};

// Reads `file`, and the model.json that goes with it, if there is one. `data_files` gets each
// other file that the model names, in order of first use, even if it then fails to load.
absl::StatusOr<ImportedGraph> ImportGraph(const std::filesystem::path& file,
                                          std::vector<std::filesystem::path>* data_files = nullptr);

// Does the same, and compiles the result.
absl::StatusOr<std::shared_ptr<const Model>> ImportModel(
    const std::filesystem::path& file, const EngineOptions& options = {},
    std::vector<std::filesystem::path>* data_files = nullptr);

}  // namespace gruve

#endif  // GRUVE_IMPORT_IMPORT_H_
