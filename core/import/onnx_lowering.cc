#include "gruve/import/onnx_lowering.h"

#include <string_view>
#include <utility>

#include "gruve/graph/op_context.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/import/onnx_tensor.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// A model in half precision is computed in float32, so a cast to its type does not round.
Lowering::Outputs LowerCast(Lowering& lowering) {
  auto to = lowering.Take<int64_t>("to", 0);
  const int64_t float32 = TypeToOnnx(DataType::kFloat32);
  if (const auto type = ComputedTypeFromOnnx(to); type.ok()) to = TypeToOnnx(*type);
  // An integer product was computed as floats, so a cast back to float32 reads those directly.
  const auto product = lowering.float_products.find(lowering.input(0));
  const bool has_floats = to == float32 && product != lowering.float_products.end();
  Node& cast = lowering.MainNode("Cast", {has_floats ? product->second : lowering.input(0)}, 1);
  if (!cast.attributes.Has("to")) cast.attributes.Set("to", to);
  return cast.outputs;
}

constexpr std::initializer_list<Lowering::Rule> kCastRules = {{"Cast", LowerCast}};

const Lowering::Rule* FindLoweringRule(std::string_view op) {
  for (const auto& rules : {kCastRules, kFusedOperatorRules, kQuantizedOperatorRules}) {
    for (const Lowering::Rule& rule : rules) {
      if (rule.op == op) return &rule;
    }
  }
  return nullptr;
}

bool MovesFirstInput(const Node& node) {
  const Operator* op = FindOperator(node.op);
  return op != nullptr && op->moved_inputs.Contains(0);
}

}  // namespace

Lowering::Outputs Lowering::Add(Node node) {
  node_ = std::move(node);
  taken_.clear();
  if (node_.op.starts_with("com.microsoft.nchwc.") || node_.op.starts_with("com.ms.internal.")) {
    return Unsupported(
        "its layout is particular to the hardware on which ONNX Runtime optimised the model; save "
        "it with graph_optimization_level ORT_ENABLE_EXTENDED or lower, or use the original file");
  }
  if (const Rule* rule = FindLoweringRule(node_.op)) {
    if (std::ssize(node_.inputs) > rule->max_inputs) {
      return Malformed("it has ", node_.inputs.size(), " inputs, expected at most ",
                       rule->max_inputs);
    }
    for (int index = 0; index < rule->min_inputs; ++index) {
      if (input(index) == kNoValue) return Malformed("its input ", index, " is missing");
    }
    return rule->lower(*this);
  }
  const Node& added = MainNode(node_.op, node_.inputs, node_.outputs.size());
  if (const auto known = zero_points.find(input(0));
      known != zero_points.end() && MovesFirstInput(added)) {
    for (const ValueId output : added.outputs) zero_points[output] = known->second;
  }
  return added.outputs;
}

Node& Lowering::MainNode(std::string op, std::vector<ValueId> inputs, size_t output_count) {
  Node& added = OpNode(std::move(op), std::move(inputs), output_count);
  added.opset = node_.opset;
  for (const auto& [name, setting] : node_.attributes.entries()) {
    if (!taken_.contains(name)) added.attributes.Set(name, setting);
  }
  return added;
}

Node& Lowering::OpNode(std::string op, std::vector<ValueId> inputs, size_t output_count) {
  Node& added =
      graph_.AddNode({.op = std::move(op), .name = node_.name, .inputs = std::move(inputs)});
  while (added.outputs.size() < output_count) added.outputs.push_back(graph_.AddValue());
  return added;
}

ValueId Lowering::Op(std::string op, std::vector<ValueId> inputs, Attributes attributes) {
  Node& added = OpNode(std::move(op), std::move(inputs), 1);
  added.attributes = std::move(attributes);
  return added.outputs[0];
}

ValueId Lowering::MoveAxis(ValueId value, int64_t from, int64_t to) {
  return Op("MoveAxis", {value}, {{"from", from}, {"to", to}});
}

ValueId Lowering::Plus(ValueId value, ValueId term) {
  return term == kNoValue ? value : Op("Add", {value, term});
}

ValueId Lowering::Scalar(float value) { return graph_.AddConstant(Create({}, {value}).value()); }

}  // namespace gruve
