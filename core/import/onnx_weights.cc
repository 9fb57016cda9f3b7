#include "gruve/import/onnx_weights.h"

#include <algorithm>
#include <string_view>

#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// An operator, and the index of an input that is a weight.
constexpr std::pair<std::string_view, int> kWeightInputs[] = {
    {"GRU", 1},
    {"GRU", 2},
    {"MatMul", 1},
    {"Gemm", 1},
    {"Einsum", 1},
    {"Conv", 1},
    {"ConvTranspose", 1},
    {"BatchNormalization", 1},
    {"BatchNormalization", 4},
    {"InstanceNormalization", 1},
    {"LayerNormalization", 1},
    {"RMSNormalization", 1},
};

// Exporters put these between a stored weight and its layer.
constexpr std::string_view kRearrangingOperators[] = {
    "Cast", "Concat", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze",
};

// NOLINTNEXTLINE(misc-no-recursion): the protobuf parser limits the depth.
void AddOnnxWeights(const onnx::GraphProto& graph, std::set<std::string>& weights) {
  // Gather looks rows up in an embedding, but also picks a layer's initial state from a stack of
  // them, which has three axes.
  std::set<std::string> matrices;
  for (const onnx::TensorProto& tensor : graph.initializer()) {
    if (tensor.dims_size() == 2) matrices.insert(tensor.name());
  }
  const auto is_weight = [&](const std::string& name) { return weights.contains(name); };
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    for (const onnx::AttributeProto& attribute : node->attribute()) {
      if (attribute.has_g()) AddOnnxWeights(attribute.g(), weights);
    }
    if (node->input().empty()) continue;
    for (const auto& [op, index] : kWeightInputs) {
      if (op == node->op_type() && index < node->input_size()) weights.insert(node->input(index));
    }
    if (node->op_type() == "Gather" && matrices.contains(node->input(0))) {
      weights.insert(node->input(0));
    }
    if (std::ranges::count(kRearrangingOperators, node->op_type()) > 0 &&
        std::any_of(node->output().begin(), node->output().end(), is_weight)) {
      weights.insert(node->input().begin(), node->input().end());
    }
  }
}

}  // namespace

std::set<std::string> FindOnnxWeights(const onnx::GraphProto& graph) {
  std::set<std::string> weights;
  AddOnnxWeights(graph, weights);
  return weights;
}

}  // namespace gruve
