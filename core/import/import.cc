#include "gruve/import/import.h"

#include "absl/strings/ascii.h"
#include "gruve/audio/audio_model.h"
#include "gruve/graph/port_rewrites.h"
#include "gruve/import/audio_config.h"
#include "gruve/import/chain.h"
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

absl::StatusOr<ImportedGraph> ImportWithConfig(const std::filesystem::path& file,
                                               const ModelConfig& config,
                                               std::vector<std::filesystem::path>* data_files) {
  const FileFormat* format = FindFormat(file);
  if (format == nullptr) return UnknownFormat(file);
  const std::string name = file.filename().string();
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
  return ImportedGraph{*std::move(graph), config.hints, config.audio, config.refuses_audio};
}

// Returns whether nothing but a batch can vary in the inputs of a model.
bool HasFixedLength(const Model& model) {
  for (size_t index = 0; index < model.inputs().size(); ++index) {
    const std::optional<std::vector<Axis>>& axes = model.inputs()[index].axes;
    if (!axes) return false;
    for (int axis = 0; axis < std::ssize(*axes); ++axis) {
      if ((*axes)[axis].is_free() && (axis > 0 || model.analysis().input_axes[index] == 0))
        return false;
    }
  }
  return true;
}

// `model` was compiled from `imported`. If that has a fixed length which one block fills, each
// block is a call, whatever kind of session the model would otherwise have.
absl::StatusOr<AudioStage> FitStage(const std::shared_ptr<const Model>& model,
                                    ImportedGraph imported, const AudioSettings& settings,
                                    const std::string& prefix) {
  absl::StatusOr<AudioStage> stage = AudioStage::Make(model, settings, prefix);
  if (stage.ok() || !HasFixedLength(*model)) return stage;
  if (model->streamer() != nullptr && !model->analysis().windows) return stage;
  imported.hints.calls = ModelHints::Calls::kAlways;
  const auto calls = Model::Compile(std::move(imported.graph), model->options(), imported.hints);
  if (!calls.ok()) return model->streamer() == nullptr ? calls.status() : stage;
  absl::StatusOr<AudioStage> of_calls = AudioStage::Make(*calls, settings, prefix);
  return of_calls.ok() || model->streamer() == nullptr ? std::move(of_calls) : std::move(stage);
}

// Takes the settings that the user gave or, failing that, those of the file's metadata.
absl::StatusOr<AudioStage> StageOf(const std::shared_ptr<const Model>& model,
                                   const ImportedGraph& imported, const std::string& prefix) {
  if (imported.audio) {
    const absl::StatusOr<AudioStage> stage = FitStage(model, imported, *imported.audio, prefix);
    return stage.ok() ? stage : Within(R"("audio")", stage.status());
  }
  const absl::StatusOr<AudioSettings> settings = ReadAudioMetadata(imported.graph.metadata);
  absl::StatusOr<AudioStage> stage =
      settings.ok() ? FitStage(model, imported, *settings, prefix) : settings.status();
  if (stage.ok()) return stage;
  return absl::Status(stage.status().code(),
                      absl::StrCat("the audio settings in its metadata: ", stage.status().message(),
                                   R"(; give "audio" in model.json, or {"audio": false})"));
}

absl::StatusOr<AudioStage> ImportStage(const std::filesystem::path& file, const ChainEntry& entry,
                                       const EngineOptions& options,
                                       std::vector<std::filesystem::path>* data_files) {
  if (data_files != nullptr) data_files->push_back(file);
  // A pipe would block.
  if (std::error_code error; std::filesystem::is_other(file, error)) {
    return Invalid("it is not a regular file");
  }
  GRUVE_ASSIGN_OR_RETURN(ImportedGraph imported, ImportWithConfig(file, entry.config, data_files));
  if (!imported.audio && (imported.refuses_audio || !HasAudioMetadata(imported.graph.metadata))) {
    return Invalid(R"("audio" is missing, and only audio models can be chained)");
  }
  GRUVE_ASSIGN_OR_RETURN(const auto model, Model::Compile(imported.graph, options, imported.hints));
  return StageOf(model, imported, entry.name + ".");
}

absl::StatusOr<std::shared_ptr<const Model>> ImportChain(
    const std::filesystem::path& file, const EngineOptions& options,
    std::vector<std::filesystem::path>* data_files) {
  if (!ModelConfigPathFor(file).empty()) {
    return Invalid("a model.json is beside it; put those settings in each model's entry");
  }
  GRUVE_ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxConfigBytes));
  GRUVE_ASSIGN_OR_RETURN(const std::vector<ChainEntry> entries, ParseChain(text));
  std::vector<AudioStage> stages;
  for (const ChainEntry& entry : entries) {
    auto stage = ImportStage(file.parent_path() / entry.file, entry, options, data_files);
    if (!stage.ok()) return Within("model " + Quoted(entry.name), stage.status());
    stages.push_back(*std::move(stage));
  }
  return MakeAudioModel(std::move(stages));
}

}  // namespace

std::string_view FormatOf(const std::filesystem::path& file) {
  if (KindOfFile(file) == FileKind::kChain) return "chain";
  const FileFormat* format = FindFormat(file);
  return format != nullptr ? format->name : "";
}

FileKind KindOfFile(const std::filesystem::path& file) {
  if (file.filename() == kChainFileName) return FileKind::kChain;
  if (const FileFormat* format = FindFormat(file)) {
    return format->read == ReadTorch ? FileKind::kCheckpoint : FileKind::kModel;
  }
  return FindUnreadFormat(file) != nullptr ? FileKind::kUnreadModel : FileKind::kOther;
}

absl::StatusOr<ImportedGraph> ImportGraph(const std::filesystem::path& file,
                                          std::vector<std::filesystem::path>* data_files) {
  if (FindFormat(file) == nullptr) return UnknownFormat(file);
  GRUVE_ASSIGN_OR_RETURN(const ModelConfig config, ReadModelConfigFor(file));
  return ImportWithConfig(file, config, data_files);
}

absl::StatusOr<CompiledModel> CompileImported(ImportedGraph imported,
                                              const EngineOptions& options) {
  const bool has_audio = imported.audio || HasAudioMetadata(imported.graph.metadata);
  // A copy of the graph would keep the unpacked weights in memory while the model is compiled.
  GRUVE_ASSIGN_OR_RETURN(const auto plain, Model::Compile(has_audio ? Graph(imported.graph)
                                                                    : std::move(imported.graph),
                                                          options, imported.hints));
  if (!has_audio) return CompiledModel{plain};
  const absl::StatusOr<AudioStage> stage = StageOf(plain, imported, "");
  const auto for_audio = stage.ok() ? MakeAudioModel({*stage}) : stage.status();
  if (imported.refuses_audio) return CompiledModel{plain, for_audio.value_or(nullptr)};
  GRUVE_RETURN_IF_ERROR(for_audio.status());
  return CompiledModel{*for_audio, imported.audio ? nullptr : plain};
}

absl::StatusOr<CompiledModel> ImportForms(const std::filesystem::path& file,
                                          const EngineOptions& options,
                                          std::vector<std::filesystem::path>* data_files) {
  if (KindOfFile(file) == FileKind::kChain) {
    const auto chain = ImportChain(file, options, data_files);
    if (!chain.ok()) return Within(kChainFileName, chain.status());
    return CompiledModel{*chain};
  }
  GRUVE_ASSIGN_OR_RETURN(ImportedGraph imported, ImportGraph(file, data_files));
  return CompileImported(std::move(imported), options);
}

absl::StatusOr<std::shared_ptr<const Model>> ImportModel(
    const std::filesystem::path& file, const EngineOptions& options,
    std::vector<std::filesystem::path>* data_files) {
  GRUVE_ASSIGN_OR_RETURN(CompiledModel compiled, ImportForms(file, options, data_files));
  return std::move(compiled.model);
}

}  // namespace gruve
