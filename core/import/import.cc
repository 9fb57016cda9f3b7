#include "gruve/import/import.h"

#include "absl/strings/ascii.h"
#include "gruve/graph/port_rewrites.h"
#include "gruve/import/readers.h"
#include "gruve/import/unread_formats.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/file.h"

namespace gruve {
namespace {

struct FileFormat {
  std::string_view extension;
  std::string_view name;
  absl::StatusOr<Graph> (*read)(const ModelFile&);
  // Whether its files hold a state_dict, and no graph.
  bool has_only_weights = false;
};

constexpr FileFormat kFileFormats[] = {
    {".onnx", "onnx", ReadOnnx},
    {".safetensors", "safetensors", ReadSafetensors, true},
    {".npz", "npz", ReadNpzWeights, true},
    {".pt", "pytorch", ReadTorch, true},
    {".pth", "pytorch", ReadTorch, true},
    {".ckpt", "pytorch", ReadTorch, true},
    {".keras", "keras", ReadKeras},
    {".h5", "h5", ReadKeras},
    {".hdf5", "h5", ReadKeras},
};

const FileFormat* FindFormat(const std::filesystem::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  for (const FileFormat& format : kFileFormats) {
    if (format.extension == extension) return &format;
  }
  return nullptr;
}

absl::Status UnknownFormat(const std::filesystem::path& file) {
  if (const UnreadFormat* unread = FindUnreadFormat(file)) {
    const std::string name = file.filename().string();
    return Within(Quoted(name), RefuseFormat(*unread, name));
  }
  std::string known;
  for (const FileFormat& format : kFileFormats) {
    absl::StrAppend(&known, " ", Piece(format.extension));
  }
  return Unsupported("the extension of ", Quoted(file.string()), " is none of", known);
}

absl::Status CheckKeysFitFormat(const ModelConfig& config, const FileFormat& format,
                                const std::string& name) {
  if (!format.has_only_weights && (!config.layers.empty() || config.nonlinearity)) {
    return Invalid("model.json has ", config.nonlinearity ? R"("nonlinearity")" : R"("layers")",
                   ", a key for files that hold only weights, but ", Quoted(name),
                   " has layers of its own");
  }
  if (format.read != ReadTorch && !config.state_dicts.empty()) {
    return Invalid(R"(model.json has "state_dict", a key for PyTorch checkpoints, but )",
                   Quoted(name), " is not one");
  }
  return absl::OkStatus();
}

absl::Status FixToConstant(Graph& graph, const std::string& name, const ConstantInput& constant) {
  const auto port = std::ranges::find(graph.inputs, name, &Port::name);
  if (port == graph.inputs.end()) return Invalid("it is not an input");
  const Shape shape =
      constant.shape.empty() && port->axes ? ShapeWithFreeSize(*port, 1) : constant.shape;
  GRUVE_RETURN_IF_ERROR(CheckShape(*port, shape));
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(constant.shape));
  const Tensor given = Tensor::Borrow(DataType::kFloat64, dims, constant.values.data());
  GRUVE_ASSIGN_OR_RETURN(const Tensor converted, CopyOf(given, port->type));
  GRUVE_ASSIGN_OR_RETURN(const Tensor back, CopyOf(converted, DataType::kFloat64));
  if (!IsFloating(port->type) &&
      !std::ranges::equal(back.values<const double>(), constant.values)) {
    return Invalid("it has a number that ", TypeName(port->type), " cannot hold");
  }
  GRUVE_ASSIGN_OR_RETURN(Tensor value, Tensor::Allocate(port->type, shape));
  GRUVE_RETURN_IF_ERROR(Copy(converted, value));
  FixInput(graph, *port, std::move(value));
  return absl::OkStatus();
}

}  // namespace

std::string_view FormatOf(const std::filesystem::path& file) {
  const FileFormat* format = FindFormat(file);
  return format != nullptr ? format->name : "";
}

FileKind KindOfFile(const std::filesystem::path& file) {
  if (const FileFormat* format = FindFormat(file)) {
    return format->read == ReadTorch ? FileKind::kCheckpoint : FileKind::kModel;
  }
  return FindUnreadFormat(file) != nullptr ? FileKind::kUnreadModel : FileKind::kOther;
}

absl::StatusOr<ImportedGraph> ImportGraph(const std::filesystem::path& file,
                                          std::vector<std::filesystem::path>* data_files) {
  const FileFormat* format = FindFormat(file);
  if (format == nullptr) return UnknownFormat(file);
  const std::string name = file.filename().string();
  GRUVE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfigFor(file));
  GRUVE_RETURN_IF_ERROR(CheckKeysFitFormat(config, *format, name));
  GRUVE_ASSIGN_OR_RETURN(std::string bytes, ReadFile(file));
  if (bytes.starts_with("version https://git-lfs")) {
    return Invalid(Quoted(name), " is a Git LFS pointer; run `git lfs pull`");
  }
  const std::filesystem::path folder = file.has_parent_path() ? file.parent_path() : ".";
  absl::StatusOr<Graph> graph = format->read({bytes, folder, config, data_files, name});
  if (!graph.ok()) return Within(Quoted(name), graph.status());
  for (const auto& [input, constant] : config.constants) {
    GRUVE_RETURN_IF_ERROR(Within("\"constants\" in model.json: " + Quoted(input),
                                 FixToConstant(*graph, input, constant)));
  }
  return ImportedGraph{*std::move(graph), config.hints};
}

absl::StatusOr<std::shared_ptr<const Model>> ImportModel(
    const std::filesystem::path& file, const EngineOptions& options,
    std::vector<std::filesystem::path>* data_files) {
  GRUVE_ASSIGN_OR_RETURN(ImportedGraph imported, ImportGraph(file, data_files));
  return Model::Compile(std::move(imported.graph), options, imported.hints);
}

}  // namespace gruve
