#include "gruve/import/keras/tf_operations.h"

#include <algorithm>

#include "gruve/import/keras/layer.h"

namespace gruve::keras {
namespace {

struct TfFunction {
  const char* name;
  const char* operation;
  // The keyword of the second operand, if there is one.
  const char* operand = nullptr;
};

constexpr TfFunction kTfFunctions[] = {
    {"__operators__.add", "Add", "y"},
    {"math.add", "Add", "y"},
    {"math.subtract", "Subtract", "y"},
    {"math.multiply", "Multiply", "y"},
    {"math.truediv", "Divide", "y"},
    {"math.divide", "Divide", "y"},
    {"linalg.matmul", "Matmul", "b"},
    {"math.exp", "Exp"},
    {"nn.relu", "Relu"},
    {"math.sigmoid", "Sigmoid"},
    {"math.tanh", "Tanh"},
    {"nn.softmax", "Softmax"},
    {"math.reduce_sum", "Sum"},
    {"math.reduce_mean", "Mean"},
    {"math.reduce_max", "Max"},
    {"expand_dims", "ExpandDims"},
    {"compat.v1.squeeze", "Squeeze"},
    {"squeeze", "Squeeze"},
    {"concat", "Concatenate"},
    {"__operators__.getitem", "GetItem", "slice_spec"},
};

// Keras 2 writes a tensor as [layer, use, output, keywords], and a constant first argument as
// ["_CONSTANT_VALUE", -1, value, keywords]. The keywords may be left out.
bool IsTfOperand(const Json& json) {
  return json.is_array() && json.size() >= 3 && json[0].is_string();
}

// Converts an operand, an index, or a list of either.
Json AsKeras3Argument(const Json& json) {
  if (IsTfOperand(json)) {
    if (json[0] == "_CONSTANT_VALUE") return json[2];
    const Json history = Json::array({json[0], json[1], json[2]});
    return {{"class_name", "__keras_tensor__"}, {"config", {{"keras_history", history}}}};
  }
  if (json.contains("start")) return {{"class_name", "__slice__"}, {"config", json}};
  if (!json.is_array()) return json;
  Json list = Json::array();
  for (const Json& item : json) list.push_back(AsKeras3Argument(item));
  return list;
}

}  // namespace

void RewriteTfOperation(Json& entry) {
  const Json& type = Member(entry, "class_name");
  if (type != "TFOpLambda" && type != "SlicingOpLambda") return;
  const Json& name = Member(Member(entry, "config"), "function");
  const TfFunction* function = std::ranges::find_if(
      kTfFunctions, [&](const TfFunction& known) { return name == known.name; });
  const Json& nodes = Member(entry, "inbound_nodes");
  if (function == std::end(kTfFunctions) || !nodes.is_array() || nodes.size() != 1) return;
  // The first argument may be a list of tensors, each of which repeats the keywords.
  const Json& node = nodes[0];
  const Json& first = node.is_array() && !node.empty() && !IsTfOperand(node) ? node[0] : node;
  if (!IsTfOperand(first) || (first.size() > 3 && !first[3].is_object())) return;

  Json arguments = Json::array({AsKeras3Argument(node)});
  // The other keywords become settings, so that those which are unsupported are refused by name.
  Json settings = Json::object();
  // TensorFlow's softmax takes a null axis to mean the last.
  if (name == "nn.softmax") settings["axis"] = -1;
  const Json keywords = first.size() > 3 ? first[3] : Json::object();
  for (const auto& [key, value] : keywords.items()) {
    if (function->operand != nullptr && key == function->operand) {
      arguments.push_back(AsKeras3Argument(value));
    } else if (!value.is_null() && value != false) {
      settings[key] = value;
    }
  }
  entry["class_name"] = function->operation;
  entry["config"] = std::move(settings);
  entry["inbound_nodes"] = Json::array({Json::object({{"args", std::move(arguments)}})});
}

}  // namespace gruve::keras
