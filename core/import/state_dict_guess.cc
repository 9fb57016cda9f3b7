// Implements GuessModelConfig of state_dict.h. Each setting that the tensors do not reveal gets a
// text that model.json refuses, so that no model runs on a guess.

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "gruve/import/recurrent_stack.h"
#include "gruve/import/state_dict.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

struct GuessedLayer {
  std::string name;
  std::string type;
  int64_t input_width = 0;
  int64_t output_width = 0;
  // The prefix of its weights, if it is recurrent. Its type is then found last.
  std::optional<std::string> recurrent_prefix;
};

void GuessFromTensor(const std::string& part, const Tensor& tensor, GuessedLayer& layer) {
  if (part == "running_mean" && tensor.rank() == 1) {
    layer = {layer.name, "BatchNorm1d", tensor.size(0), tensor.size(0)};
  }
  if (part != "weight" || !layer.type.empty() || tensor.rank() < 1 || tensor.rank() > 3) return;
  constexpr const char* kTypeOfRank[] = {"", "LayerNorm", "Linear", "Conv1d"};
  layer = {layer.name, kTypeOfRank[tensor.rank()], tensor.size(tensor.rank() > 1), tensor.size(0)};
  if (tensor.rank() == 2 && absl::AsciiStrToLower(layer.name).find("emb") != std::string::npos) {
    layer = {layer.name, "Embedding", 0, tensor.size(1)};
  }
}

std::vector<GuessedLayer> GuessModules(std::span<const NamedTensor> tensors) {
  std::map<std::string, GuessedLayer> modules;
  for (const auto& [key, tensor] : tensors) {
    const size_t dot = key.rfind('.');
    const std::string name = dot == std::string::npos ? "" : key.substr(0, dot);
    const std::string part = key.substr(dot + 1);
    GuessedLayer& layer = modules[name];
    layer.name = name;
    std::optional<std::string> prefix = RecurrentWeightPrefix(key);
    if (!prefix) {
      GuessFromTensor(part, tensor, layer);
      continue;
    }
    layer.recurrent_prefix = std::move(prefix);
    if (tensor.rank() != 2) continue;
    if (part == "weight_ih_l0" || part == "weight_ih") layer.input_width = tensor.size(1);
    if (part == "weight_hh_l0" || part == "weight_hh_l0_reverse" || part == "weight_hh") {
      layer.output_width += tensor.size(1);
    }
  }
  std::vector<GuessedLayer> layers;
  for (const auto& [name, layer] : modules) {
    if (!layer.type.empty() || layer.recurrent_prefix) layers.push_back(layer);
  }
  return layers;
}

// An embedding whose name does not say so looks like a dense layer without a bias. It is likely to
// be one if its rows have the width that the recurrent layer takes, and nothing else gives that.
void GuessUnnamedEmbedding(std::vector<GuessedLayer>& layers, int64_t width,
                           std::span<const NamedTensor> tensors) {
  if (std::ranges::any_of(layers, [&](const GuessedLayer& layer) {
        return layer.output_width == width && layer.input_width != width;
      })) {
    return;
  }
  for (GuessedLayer& layer : layers) {
    if (layer.type != "Linear" || layer.input_width != width || layer.output_width <= width ||
        FindTensor(tensors, layer.name + ".bias") != nullptr) {
      continue;
    }
    layer = {layer.name, "CHOOSE: Embedding, unless it is a Linear that comes later", 0, width};
    return;
  }
}

bool IsLinearMap(const GuessedLayer& layer) {
  return layer.type == "Linear" || layer.type == "Conv1d";
}

std::string OutlineOf(const GuessedLayer& layer, std::span<const NamedTensor> tensors) {
  std::string type = layer.type;
  if (layer.recurrent_prefix) type = CellOfWeights(tensors, *layer.recurrent_prefix).name;
  // One vector without a bias is as likely to be the weight of these other modules.
  if (type == "LayerNorm" && FindTensor(tensors, layer.name + ".bias") == nullptr) {
    type = "CHOOSE: LayerNorm, unless it is RMSNorm or PReLU, which need ONNX";
  }
  const char* settings = "";
  if (type == "Conv1d") {
    settings = R"(, "stride": "CHOOSE: often 1", "dilation": "CHOOSE: often 1", )"
               R"("padding": "CHOOSE: a number, or [before, after]")";
  } else if (type == "RNN") {
    settings = R"(, "nonlinearity": "CHOOSE: tanh, which is PyTorch's default, or relu")";
  }
  return absl::StrCat(R"({"type": ")", type, R"(", "name": )", Quoted(layer.name), settings, "}");
}

}  // namespace

std::string GuessModelConfig(std::span<const NamedTensor> tensors) {
  constexpr size_t kMaxGuessed = 64;
  std::vector<GuessedLayer> left = GuessModules(tensors);
  const auto recurrent = std::ranges::find_if(
      left, [](const GuessedLayer& layer) { return layer.recurrent_prefix.has_value(); });
  if (recurrent == left.end() || left.size() < 2 || left.size() > kMaxGuessed) return "";
  std::vector<GuessedLayer> chain = {*recurrent};
  left.erase(recurrent);
  GuessUnnamedEmbedding(left, chain[0].input_width, tensors);
  // Layers that keep the width are placed next to it first, since no later place fits them.
  std::ranges::stable_sort(
      left, {}, [](const GuessedLayer& layer) { return layer.input_width != layer.output_width; });
  while (!left.empty()) {
    auto next = std::ranges::find(left, chain.back().output_width, &GuessedLayer::input_width);
    const bool goes_after = next != left.end();
    if (!goes_after) {
      next = std::ranges::find(left, chain.front().input_width, &GuessedLayer::output_width);
    }
    if (next == left.end()) next = left.begin();
    chain.insert(goes_after ? chain.end() : chain.begin(), *next);
    left.erase(next);
  }

  std::vector<std::string> entries;
  for (size_t index = 0; index < chain.size(); ++index) {
    // Two linear maps in a row nearly always have an activation between them.
    if (index > 0 && IsLinearMap(chain[index - 1]) && IsLinearMap(chain[index])) {
      entries.emplace_back(R"({"type": "CHOOSE: an activation such as ReLU, or remove this"})");
    }
    entries.push_back(OutlineOf(chain[index], tensors));
  }
  return absl::StrCat(
      R"({"batch_first": "CHOOSE: true if x is [batch, time, ...], false if [time, batch, ...]", )",
      R"("layers": [)", absl::StrJoin(entries, ", "), "]}");
}

}  // namespace gruve
