#include "gruve/graph/simplify.h"

#include <algorithm>

#include "gruve/graph/operator.h"
#include "gruve/graph/planner.h"

namespace gruve {

void Prune(Graph& graph) {
  std::vector<bool> needed(graph.constants.size());
  for (const Port& output : graph.outputs) needed[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (ValueId& output : node->outputs) {
      if (output != kNoValue && !needed[output]) output = kNoValue;
    }
    if (std::ranges::count(node->outputs, kNoValue) == std::ssize(node->outputs)) {
      node->outputs.clear();
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) needed[input] = true;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  for (size_t value = 0; value < needed.size(); ++value) {
    if (needed[value]) continue;
    graph.constants[value] = {};
    graph.released_weights.erase(static_cast<ValueId>(value));
  }
}

absl::Status FoldConstants(Graph& graph) {
  PackedWeights unshared;
  Planner planner(unshared, /*tracing=*/false);
  for (Node& node : graph.nodes) {
    const auto is_known = [&](ValueId id) { return id == kNoValue || graph.ConstantOf(id); };
    if (!std::ranges::all_of(node.inputs, is_known)) continue;
    std::vector<Value> inputs;
    for (const ValueId id : node.inputs) {
      inputs.push_back(id == kNoValue ? Value() : Value::Constant(graph.constants[id]));
    }
    GRUVE_ASSIGN_OR_RETURN(const auto outputs, planner.AddNode(node, std::move(inputs)));
    for (size_t index = 0; index < outputs.size(); ++index) {
      if (node.outputs[index] == kNoValue) continue;
      // A broadcast can be far larger than its memory. Packing it holds it to the limit.
      const Value& output = outputs[index];
      GRUVE_ASSIGN_OR_RETURN(const Value packed, planner.Packed(output, output.type));
      graph.constants[node.outputs[index]] = packed.constant();
    }
    node.outputs.clear();
  }
  Prune(graph);
  return absl::OkStatus();
}

std::vector<bool> FindShapeInputs(const Graph& graph) {
  std::vector<bool> decides(graph.constants.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Operator& op = *FindOperator(node->op);
    const bool feeds_a_shape =
        !op.reads_shape_only && std::ranges::any_of(node->outputs, [&](ValueId output) {
          return output != kNoValue && decides[output];
        });
    for (size_t index = 0; index < node->inputs.size(); ++index) {
      const ValueId input = node->inputs[index];
      if (input != kNoValue && (feeds_a_shape || op.shape_inputs.Contains(index)))
        decides[input] = true;
    }
  }
  std::vector<bool> by_input;
  for (const Port& input : graph.inputs) by_input.push_back(decides[input.value]);
  return by_input;
}

}  // namespace gruve
