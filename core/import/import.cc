#include "gruve/import/import.h"

#include "absl/strings/ascii.h"
#include "gruve/import/readers.h"
#include "gruve/tensor/file.h"

namespace gruve {
namespace {

struct FileFormat {
  std::string_view extension;
  std::string_view name;
  // This is null for a pickle, which is never opened.
  absl::StatusOr<Graph> (*read)(const ModelFile&);
};

constexpr FileFormat kFileFormats[] = {
    {".onnx", "onnx", ReadOnnx},     {".safetensors", "safetensors", ReadSafetensors},
    {".npz", "npz", ReadNpzWeights}, {".keras", "keras", ReadKeras},
    {".h5", "h5", ReadKeras},        {".hdf5", "h5", ReadKeras},
    {".pt", "pickle", nullptr},      {".pth", "pickle", nullptr},
};

const FileFormat* FindFormat(const std::filesystem::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  for (const FileFormat& format : kFileFormats) {
    if (format.extension == extension) return &format;
  }
  return nullptr;
}

absl::Status UnknownFormat(const std::filesystem::path& file) {
  std::string known;
  for (const FileFormat& format : kFileFormats) {
    if (format.read != nullptr) absl::StrAppend(&known, " ", Piece(format.extension));
  }
  return Unsupported("the extension of ", Quoted(file.string()), " is none of", known);
}

}  // namespace

std::string_view FormatOf(const std::filesystem::path& file) {
  const FileFormat* format = FindFormat(file);
  return format != nullptr ? format->name : "";
}

absl::StatusOr<ImportedGraph> ImportGraph(const std::filesystem::path& file,
                                          std::vector<std::filesystem::path>* data_files) {
  const FileFormat* format = FindFormat(file);
  if (format == nullptr) return UnknownFormat(file);
  if (format->read == nullptr) {
    return Unsupported(Quoted(file.filename().string()),
                       " is a pickle, which can run code and is never opened; export it with "
                       "safetensors.torch.save_model(model, \"model.safetensors\")");
  }
  GRUVE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfigFor(file));
  if (!config.layers.empty() && format->read != ReadSafetensors && format->read != ReadNpzWeights) {
    return Invalid("model.json has \"layers\", which are for .safetensors and .npz weights, but ",
                   Quoted(file.filename().string()), " has layers of its own");
  }
  GRUVE_ASSIGN_OR_RETURN(std::string bytes, ReadFile(file));
  if (bytes.starts_with("version https://git-lfs")) {
    return Invalid(Quoted(file.filename().string()), " is a Git LFS pointer; run `git lfs pull`");
  }
  const std::filesystem::path folder = file.has_parent_path() ? file.parent_path() : ".";
  absl::StatusOr<Graph> graph = format->read({bytes, folder, config, data_files});
  if (!graph.ok()) return Within(Quoted(file.filename().string()), graph.status());
  return ImportedGraph{*std::move(graph), config.hints};
}

absl::StatusOr<std::shared_ptr<const Model>> ImportModel(
    const std::filesystem::path& file, const EngineOptions& options,
    std::vector<std::filesystem::path>* data_files) {
  GRUVE_ASSIGN_OR_RETURN(ImportedGraph imported, ImportGraph(file, data_files));
  return Model::Compile(std::move(imported.graph), options, imported.hints);
}

}  // namespace gruve
