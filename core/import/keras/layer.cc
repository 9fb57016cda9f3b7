#include "gruve/import/keras/layer.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gruve/import/keras/layers.h"
#include "gruve/import/keras/tf_operations.h"

namespace gruve::keras {
namespace {

void AppendInts(const Json& json, Shape& ints) {
  if (json.is_number()) ints.push_back(json.get<int64_t>());
  if (!json.is_array()) return;
  for (const Json& item : json) AppendInts(item, ints);
}

// The settings that any layer may have. The shapes are read only from a model's first layer.
constexpr std::string_view kCommonSettings =
    "name:s trainable:b dtype:* batch_input_shape:* batch_shape:* input_shape:* seed:* "
    "autocast:* dynamic=false";

// JSON has no tuples or arrays, and each version of Keras wraps them in its own way. This removes
// those wrappers, and rewrites the operations of Keras 2 in the form of Keras 3.
void Unwrap(Json& json) {
  if (!json.is_structured()) return;
  for (Json& item : json) Unwrap(item);
  const Json& wrapper = Member(json, "class_name");
  const Json* inner = nullptr;
  if (wrapper == "__tuple__" || wrapper == "__numpy__" || wrapper == "__tensor__") {
    inner = json.contains("items") ? &json["items"] : &Member(Member(json, "config"), "value");
  } else if (Member(json, "type") == "ndarray") {
    inner = &Member(json, "value");
  }
  if (inner != nullptr) json = Json(*inner);
  RewriteTfOperation(json);
}

bool IsSmallInt(const Json& value) {
  return value.is_number_integer() && std::abs(value.get<double>()) < 0x1p31;
}

bool AreSmallInts(const Json& value) {
  return value.is_array() ? std::all_of(value.begin(), value.end(), AreSmallInts)
                          : IsSmallInt(value);
}

bool HasType(const Json& value, char type) {
  switch (type) {
    case 'b':
      return value.is_boolean() || value.is_number();
    case 'i':
      return IsSmallInt(value);
    case 'f':
      return value.is_number();
    case 's':
      return value.is_string();
    case 'I':
      return AreSmallInts(value);
    case 'a':
      return value.is_string() && IsActivation(value.get<std::string>());
    case 'g':
      return value.is_string() && FindSimpleActivation(value.get<std::string>(), {});
    default:
      return true;
  }
}

bool IsAllowedBy(std::string_view settings, const std::string& key, const Json& value) {
  for (const absl::string_view setting : absl::StrSplit(Piece(settings), ' ')) {
    if (setting.size() < key.size() + 2 || setting.substr(0, key.size()) != key) continue;
    const absl::string_view rule = setting.substr(key.size());
    if (rule[0] == ':') return HasType(value, rule[1]);
    if (rule[0] == '=') return value.dump() == rule.substr(1);
  }
  return false;
}

// Whether a dtype policy is one of floats, and not quantised. All such policies run in float32.
bool IsPlainPolicy(const Json& dtype, bool takes_integers) {
  const Json& name = dtype.is_object() ? Member(Member(dtype, "config"), "name") : dtype;
  if (!name.is_string()) return true;
  const auto text = name.get<std::string>();
  return text.find("_from_") == std::string::npos &&
         (takes_integers || text.find("float") != std::string::npos);
}

bool IsFromKeras(const Json& entry) {
  if (!entry.contains("module")) return true;
  const Json& module = entry["module"];
  const std::string name = module.is_string() ? module.get<std::string>() : "";
  const std::string package = name.substr(0, name.find('.'));
  return package == "keras" || package == "tf_keras" || package == "tensorflow";
}

// Turns a model's JSON into its tree of layers, and collects all that is unsupported.
class LayerParser {
 public:
  const std::vector<std::string>& refusals() const { return refusals_; }

  Layer Parse(const Json& entry, const char* role = "") {
    const Json& type = Member(entry, "class_name");
    Layer layer = {
        .type = type.is_string() ? type.get<std::string>() : "", .entry = &entry, .role = role};
    const Json& name = Member(entry, "name");
    layer.name = name.is_string() ? name.get<std::string>() : layer.String("name", "");

    const Json& config = Member(entry, "config");
    // Some operations have the names of layers, such as Add, but never their settings.
    layer.is_operation =
        !config.contains("trainable") && FindLayerKind(layer.type, true) != nullptr;
    if (IsFromKeras(entry)) layer.kind = FindLayerKind(layer.type, layer.is_operation);
    if (layer.kind == nullptr) {
      refusals_.push_back(layer.Describe());
    } else if (layer.is_model()) {
      // Before Keras 2.2.3, a sequential model's config is the list itself.
      const Json& layers = config.is_array() ? config : layer.Setting("layers");
      if (!layers.is_array()) refusals_.push_back(layer.Describe() + " without a list of layers");
      for (size_t index = 0; layers.is_array() && index < layers.size(); ++index) {
        layer.children.push_back(Parse(layers[index]));
      }
    } else {
      CheckSettings(layer, config);
      ParseWrapped(layer);
    }
    return layer;
  }

 private:
  void CheckSettings(Layer& layer, const Json& config) {
    if (!config.is_object()) return refusals_.push_back(layer.Describe() + " without settings");
    for (const auto& [key, value] : config.items()) {
      if (value.is_null() || key.ends_with("_initializer") || key.ends_with("_regularizer") ||
          key.ends_with("_constraint")) {
        continue;
      }
      // Such as Dense(8, activation=LeakyReLU()).
      if (key == "activation" && IsAllowedBy(layer.kind->settings, key, "softmax") &&
          IsActivationLayer(Member(value, "class_name"))) {
        layer.children.push_back(Parse(value, "activation"));
        continue;
      }
      const bool is_allowed =
          IsAllowedBy(layer.kind->settings, key, value) || IsAllowedBy(kCommonSettings, key, value);
      const bool takes_integers =
          layer.type == "InputLayer" || layer.type == "Embedding" || value == "bool";
      if (is_allowed && (key != "dtype" || IsPlainPolicy(value, takes_integers))) continue;
      const std::string text = value.is_string() ? value.get<std::string>() : value.dump();
      refusals_.push_back(
          absl::StrCat(Quoted(absl::StrCat(key, "=", text)), " in ", layer.Describe()));
    }
  }

  void ParseWrapped(Layer& layer) {
    const Json& wrapped = layer.Setting("layer");
    if (layer.type == "TimeDistributed") layer.children.push_back(Parse(wrapped, "layer"));
    if (layer.type == "RNN") layer.children.push_back(Parse(layer.Setting("cell"), "cell"));
    if (layer.type == "StackedRNNCells") {
      for (const Json& cell : layer.Setting("cells"))
        layer.children.push_back(Parse(cell, "cells"));
    }
    if (layer.type != "Bidirectional") return;
    // Its layer may be parsed twice, so deep nesting would take exponential time.
    if (inside_bidirectional_) return refusals_.push_back(layer.Describe() + " inside another");
    inside_bidirectional_ = true;
    layer.children.push_back(Parse(wrapped, "forward_layer"));
    // Keras 2 saves the backward layer only if the user gave one.
    const Json& backward = layer.Setting("backward_layer");
    const size_t known = refusals_.size();
    layer.children.push_back(Parse(backward.is_null() ? wrapped : backward, "backward_layer"));
    if (backward.is_null() || layer.children[0].kind == nullptr) refusals_.resize(known);
    inside_bidirectional_ = false;
  }

  std::vector<std::string> refusals_;
  bool inside_bidirectional_ = false;
};

}  // namespace

const Json& Member(const Json& object, const char* key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

std::string Layer::Describe() const {
  return absl::StrCat(kind != nullptr ? type : Quoted(type), " layer ", Quoted(name));
}

WeightCount Layer::CountWeights() const {
  return kind->weights != nullptr ? kind->weights(*this) : WeightCount();
}

bool Layer::Bool(const char* key, bool fallback) const {
  const Json& value = Setting(key);
  if (value.is_number()) return value != 0;
  return value.is_boolean() ? value.get<bool>() : fallback;
}

int64_t Layer::Int(const char* key, int64_t fallback) const {
  return Setting(key).is_number() ? Setting(key).get<int64_t>() : fallback;
}

float Layer::Float(const char* key, float fallback) const {
  return Setting(key).is_number() ? Setting(key).get<float>() : fallback;
}

std::string Layer::String(const char* key, const char* fallback) const {
  return Setting(key).is_string() ? Setting(key).get<std::string>() : fallback;
}

Shape Layer::Ints(const char* key, const Shape& fallback) const {
  if (Setting(key).is_null()) return fallback;
  Shape ints;
  AppendInts(Setting(key), ints);
  return ints;
}

absl::StatusOr<Layer> ParseModel(Json& json) {
  constexpr size_t kMaxListed = 50;
  Unwrap(json);
  LayerParser parser;
  Layer model = parser.Parse(json);
  if (model.kind == nullptr || !model.is_model()) {
    return Unsupported("its class is ", Quoted(model.type),
                       ", expected a Sequential or functional model; export it to ONNX");
  }
  const std::vector<std::string>& refusals = parser.refusals();
  if (refusals.empty()) return model;
  const auto end = refusals.begin() + std::min(refusals.size(), kMaxListed);
  return Unsupported("unsupported: ", absl::StrJoin(refusals.begin(), end, "; "),
                     end != refusals.end() ? "; ..." : "");
}

}  // namespace gruve::keras
