#include "gruve/import/model_config.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "gruve/import/audio_config.h"
#include "gruve/tensor/file.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status ReadTimeAxisHints(const Json& json, ModelHints& hints) {
  if (!json.is_object()) return Invalid("expected an object such as {\"x\": 1}");
  for (const auto& [name, axis] : json.items()) {
    if (!axis.is_number_integer() || std::abs(axis.get<double>()) > Dims::kMaxRank) {
      return Invalid(Quoted(name), " has ", Quoted(axis.dump()), ", expected the index of an axis");
    }
    hints.time_axis[name] = axis.get<int>();
  }
  return absl::OkStatus();
}

absl::Status ReadStateHints(const Json& json, ModelHints& hints) {
  if (!json.is_object()) return Invalid("expected an object such as {\"h_in\": \"h_out\"}");
  auto& state = hints.state.emplace();
  for (const auto& [input, output] : json.items()) {
    if (!output.is_string()) {
      return Invalid(Quoted(input), " has ", Quoted(output.dump()), ", expected an output's name");
    }
    state[input] = output.get<std::string>();
  }
  return absl::OkStatus();
}

absl::Status ReadColumns(const Json& json, ModelHints& hints) {
  if (!json.is_array() || json.empty()) {
    return Invalid(R"(expected a list of names, such as ["pressure", "flow"])");
  }
  // A header is matched in any letter case, so names must differ by more than that.
  std::set<std::string> seen;
  for (const Json& entry : json) {
    const std::string name = entry.is_string() ? entry.get<std::string>() : "";
    if (name.empty()) return Invalid("it has ", Quoted(entry.dump()), ", expected a name");
    if (!seen.insert(absl::AsciiStrToLower(name)).second) {
      return Invalid("it has ", Quoted(name), " twice");
    }
    hints.columns.push_back(name);
  }
  return absl::OkStatus();
}

absl::Status ReadResetGate(const Json& json, ModelConfig& config) {
  constexpr Choice<ResetForm> kForms[] = {{"before", ResetForm::kBefore},
                                          {"after", ResetForm::kAfter}};
  return ReadChoice(json, kForms, config.reset_gate.emplace());
}

absl::Status ReadAllowZeros(const Json& json, ModelConfig& config) {
  if (!json.is_array() ||
      !std::all_of(json.begin(), json.end(), [](const Json& name) { return name.is_string(); })) {
    return Invalid(R"(expected a list of tensors' names, such as ["fc.weight"])");
  }
  for (const Json& name : json) config.allow_zeros.insert(name.get<std::string>());
  return absl::OkStatus();
}

absl::Status ReadNonlinearity(const Json& json, Nonlinearity& nonlinearity) {
  constexpr Choice<Nonlinearity> kNames[] = {{"tanh", Nonlinearity::kTanh},
                                             {"relu", Nonlinearity::kRelu}};
  return ReadChoice(json, kNames, nonlinearity);
}

absl::Status ReadAudio(const Json& json, ModelConfig& config) {
  config.refuses_audio = json == false;
  if (config.refuses_audio) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(config.audio, ReadAudioSettings(json));
  return absl::OkStatus();
}

absl::Status ReadStateDictNames(const Json& json, std::vector<std::string>& names) {
  constexpr size_t kMaxNames = 256;
  const Json list = json.is_array() ? json : Json::array({json});
  if (list.empty() || list.size() > kMaxNames ||
      !std::all_of(list.begin(), list.end(), [](const Json& name) { return name.is_string(); })) {
    return Invalid(R"(expected a key of the checkpoint, such as "model", or a list of keys)");
  }
  for (const Json& name : list) names.push_back(name.get<std::string>());
  return absl::OkStatus();
}

// Each type of layer, and its keys besides "type".
constexpr std::pair<std::string_view, std::string_view> kListedTypes[] = {
    {"Embedding", "name"},
    {"Linear", "name"},
    {"GRU", "name"},
    {"LSTM", "name"},
    {"RNN", "name nonlinearity"},
    {"Conv1d", "name stride padding dilation groups"},
    {"LayerNorm", "name eps"},
    {"BatchNorm1d", "name eps"},
    {"ReLU", ""},
    {"LeakyReLU", "negative_slope"},
    {"ELU", ""},
    {"GELU", ""},
    {"SiLU", ""},
    {"Tanh", ""},
    {"Sigmoid", ""},
    {"Softmax", ""},
    {"LogSoftmax", ""},
    {"Dropout", ""},
    {"LastStep", ""},
    {"FinalState", ""},
    {"Unused", "name"},
};

constexpr int64_t kMaxCount = 1 << 20;

// NOLINTNEXTLINE(misc-no-recursion): the depth is at most that of a tensor's axes.
absl::Status ReadConstant(const Json& json, size_t depth, ConstantInput& constant) {
  const bool is_first = constant.values.empty();
  if (json.is_array() && is_first && !json.empty() && depth < Dims::kMaxRank)
    constant.shape.push_back(std::ssize(json));
  if (depth == constant.shape.size() && (json.is_number() || json.is_boolean())) {
    constant.values.push_back(json.is_boolean() ? static_cast<double>(json.get<bool>())
                                                : json.get<double>());
    return absl::OkStatus();
  }
  if (!json.is_array() || depth == constant.shape.size() ||
      std::ssize(json) != constant.shape[depth]) {
    return Invalid("expected a number, true, false, or lists of those that have one shape");
  }
  for (const Json& entry : json) GRUVE_RETURN_IF_ERROR(ReadConstant(entry, depth + 1, constant));
  return absl::OkStatus();
}

absl::Status ReadConstants(const Json& json, ModelConfig& config) {
  if (!json.is_object()) return Invalid(R"(expected an object such as {"sr": 16000})");
  for (const auto& [name, value] : json.items()) {
    GRUVE_RETURN_IF_ERROR(Within(Quoted(name), ReadConstant(value, 0, config.constants[name])));
  }
  return absl::OkStatus();
}

absl::Status ReadFlag(const Json& value, bool& flag) {
  if (!value.is_boolean())
    return Invalid("it is ", Quoted(value.dump()), ", expected true or false");
  flag = value.get<bool>();
  return absl::OkStatus();
}

absl::Status ReadLayerSetting(const std::string& key, const Json& value, ListedLayer& layer) {
  if (key == "nonlinearity") return ReadNonlinearity(value, layer.nonlinearity);
  if (key == "stride") return ReadCount(value, 1, kMaxCount, layer.stride);
  if (key == "dilation") return ReadCount(value, 1, kMaxCount, layer.dilation);
  if (key == "groups") return ReadCount(value, 1, kMaxCount, layer.groups);
  if (key == "padding") {
    const bool is_pair = value.is_array() && value.size() == 2;
    GRUVE_RETURN_IF_ERROR(ReadCount(is_pair ? value[0] : value, 0, kMaxCount, layer.padding[0]));
    return ReadCount(is_pair ? value[1] : value, 0, kMaxCount, layer.padding[1]);
  }
  if (key == "name") {
    if (!value.is_string()) return Invalid("it is ", Quoted(value.dump()), ", expected a string");
    layer.name = value.get<std::string>();
    return absl::OkStatus();
  }
  if (!value.is_number() || (key == "eps" && value < 0)) {
    return Invalid("it is ", Quoted(value.dump()), ", expected a number such as 0.001");
  }
  (key == "eps" ? layer.eps : layer.negative_slope) = value.get<float>();
  return absl::OkStatus();
}

absl::Status ReadListedLayer(const Json& json, ListedLayer& layer) {
  if (!json.contains("type") || !json["type"].is_string()) {
    return Invalid(R"(expected an object such as {"type": "Linear", "name": "fc"})");
  }
  layer.type = json["type"].get<std::string>();
  const auto* known = std::ranges::find(kListedTypes, layer.type,
                                        &std::pair<std::string_view, std::string_view>::first);
  if (known == std::end(kListedTypes)) {
    std::string types;
    for (const auto& [type, keys] : kListedTypes) absl::StrAppend(&types, " ", Piece(type));
    return Unsupported("type ", Quoted(layer.type), " is none of", types);
  }
  const std::vector<std::string> keys =
      absl::StrSplit(Piece(known->second), ' ', absl::SkipEmpty());
  for (const auto& [key, value] : json.items()) {
    if (key == "type") continue;
    if (std::ranges::count(keys, key) == 0) {
      return Invalid("unknown key ", Quoted(key), "; ", layer.type, " takes: type ",
                     Piece(known->second));
    }
    GRUVE_RETURN_IF_ERROR(Within(Quoted(key), ReadLayerSetting(key, value, layer)));
  }
  return absl::OkStatus();
}

absl::Status ReadListedLayers(const Json& json, std::vector<ListedLayer>& layers) {
  constexpr size_t kMaxLayers = 256;
  if (!json.is_array() || json.empty() || json.size() > kMaxLayers) {
    return Invalid("expected a list of 1 to ", kMaxLayers, " layers");
  }
  for (const Json& entry : json) {
    const absl::Status status = ReadListedLayer(entry, layers.emplace_back());
    GRUVE_RETURN_IF_ERROR(Within(absl::StrCat("layer ", layers.size()), status));
  }
  return absl::OkStatus();
}

absl::Status ReadConfigEntry(const std::string& key, const Json& value, ModelConfig& config) {
  if (key == "time_axis") return ReadTimeAxisHints(value, config.hints);
  if (key == "state") return ReadStateHints(value, config.hints);
  if (key == "columns") return ReadColumns(value, config.hints);
  if (key == "layers") return ReadListedLayers(value, config.layers);
  if (key == "constants") return ReadConstants(value, config);
  if (key == "audio") return ReadAudio(value, config);
  if (key == "window") return ReadCount(value, 1, kMaxCount, config.hints.window.emplace());
  if (key == "hop") return ReadCount(value, 1, kMaxCount, config.hints.hop.emplace());
  if (key == "carry_state") return ReadFlag(value, config.hints.carries_state);
  if (key == "batch_first") return ReadFlag(value, config.batch_first);
  if (key == "nonlinearity") return ReadNonlinearity(value, config.nonlinearity.emplace());
  if (key == "state_dict") return ReadStateDictNames(value, config.state_dicts);
  if (key == "reset_gate") return ReadResetGate(value, config);
  if (key == "allow_zeros") return ReadAllowZeros(value, config);
  if (key == "version") return absl::OkStatus();
  return Invalid(
      R"(unknown key; expected "version", "time_axis", "state", "columns", "constants", )",
      R"("audio", "window", "hop", "carry_state", "layers", )",
      R"("batch_first", "nonlinearity", "state_dict", "reset_gate" or "allow_zeros")");
}

}  // namespace

absl::Status RefuseResetGate(const ModelConfig& config) {
  if (!config.reset_gate) return absl::OkStatus();
  return Invalid(
      R"("reset_gate" in model.json is only for an ONNX export from PyTorch that has a )",
      "GRU with linear_before_reset=0. This file is not one, so remove the key");
}

absl::Status RefuseAllowZeros(const ModelConfig& config) {
  if (config.allow_zeros.empty()) return absl::OkStatus();
  return Invalid(R"("allow_zeros" in model.json is not for this file, whose checksums show that )",
                 "it is complete. Remove the key");
}

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view text) {
  GRUVE_ASSIGN_OR_RETURN(const Json json, ParseJson(text));
  if (!json.is_object()) return Invalid("expected a JSON object");
  GRUVE_RETURN_IF_ERROR(CheckFormatVersion(json, ModelConfig::kVersion));
  ModelConfig config;
  for (const auto& [key, value] : json.items()) {
    GRUVE_RETURN_IF_ERROR(Within(Quoted(key), ReadConfigEntry(key, value, config)));
  }
  if (config.batch_first && config.layers.empty()) {
    return Invalid(R"("batch_first" needs "layers", such as [{"type": "GRU"}])");
  }
  if (config.hints.carries_state && (config.hints.window || config.hints.hop)) {
    return Invalid(R"("carry_state" replaces windows, so it excludes "window" and "hop")");
  }
  if (config.audio && !config.hints.columns.empty()) {
    return Invalid(R"("columns" is for CSV files, so it excludes "audio")");
  }
  if (config.nonlinearity && !config.layers.empty()) {
    return Invalid(R"(with "layers", "nonlinearity" belongs in the entry of each RNN)");
  }
  return config;
}

std::filesystem::path ModelConfigPathFor(const std::filesystem::path& model_file) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::absolute(model_file, error).parent_path();
  std::filesystem::path file = folder / "model.json";
  if (!std::filesystem::exists(file, error) && model_file.stem() == "model" &&
      std::ranges::all_of(folder.filename().string(), absl::ascii_isdigit)) {
    file = folder.parent_path() / "model.json";
  }
  return std::filesystem::exists(file, error) ? file : std::filesystem::path();
}

absl::StatusOr<ModelConfig> ReadModelConfigFor(const std::filesystem::path& model_file) {
  const std::filesystem::path file = ModelConfigPathFor(model_file);
  if (file.empty()) return ModelConfig();
  GRUVE_ASSIGN_OR_RETURN(const std::string text, ReadFile(file, kMaxConfigBytes));
  absl::StatusOr<ModelConfig> config = ParseModelConfig(text);
  if (!config.ok()) return Within("model.json", config.status());
  return config;
}

}  // namespace gruve
