// The entry point of the model readers, which turns a file into a graph or a compiled model.

#ifndef GRUVE_IMPORT_IMPORT_H_
#define GRUVE_IMPORT_IMPORT_H_

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/audio/settings.h"
#include "gruve/graph/model.h"

namespace gruve {

// Returns the format for the extension of `file`, such as "onnx", or "" if gruve reads none such.
std::string_view FormatOf(const std::filesystem::path& file);

// The kind of a file, judged by its name. If a model has files of several kinds, the kind that is
// listed first here is preferred.
enum class FileKind : uint8_t {
  kChain,
  kModel,
  // A file of torch.save. It can be served, but is often left beside the export that was made of
  // it.
  kCheckpoint,
  // A model in a format that gruve does not read. ImportGraph says how to convert it.
  kUnreadModel,
  kOther,
};

FileKind KindOfFile(const std::filesystem::path& file);

// A model as its files give it, before it is compiled.
struct ImportedGraph {
  Graph graph;
  ModelHints hints;
  // As in ModelConfig.
  std::optional<AudioSettings> audio;
  bool refuses_audio = false;
};

struct CompiledModel {
  std::shared_ptr<const Model> model;
  // A file whose metadata has audio settings can take samples, or its own inputs. This is the form
  // that `model` is not, which stored sessions may need. It is null for any other file.
  std::shared_ptr<const Model> other_form;
};

// Reads `file` and its model.json, if it has one. Appends to `data_files` each other file that the
// model refers to, in order of first use, even if loading then fails.
absl::StatusOr<ImportedGraph> ImportGraph(const std::filesystem::path& file,
                                          std::vector<std::filesystem::path>* data_files = nullptr);

absl::StatusOr<CompiledModel> CompileImported(ImportedGraph imported, const EngineOptions& options);

// Does both, or reads a chain.json and the files that it lists.
absl::StatusOr<CompiledModel> ImportForms(const std::filesystem::path& file,
                                          const EngineOptions& options,
                                          std::vector<std::filesystem::path>* data_files);
// Returns only the model's own form.
absl::StatusOr<std::shared_ptr<const Model>> ImportModel(
    const std::filesystem::path& file, const EngineOptions& options = {},
    std::vector<std::filesystem::path>* data_files = nullptr);

}  // namespace gruve

#endif  // GRUVE_IMPORT_IMPORT_H_
