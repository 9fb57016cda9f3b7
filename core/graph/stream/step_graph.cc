#include "gruve/graph/stream/step_graph.h"

#include <algorithm>
#include <limits>

#include "gruve/graph/ops/gru_spec.h"
#include "gruve/graph/simplify.h"

namespace gruve {
namespace {

ValueId LastFrames(Graph& graph, ValueId value, const Memory& memory) {
  return graph.Apply("Slice", {value, graph.AddInts({-memory.frames}),
                               graph.AddInts({std::numeric_limits<int64_t>::max()}),
                               graph.AddInts({memory.axis})});
}

// Appends `node`, made to start from `before`, and returns what it leaves for the next step.
ValueId AddRememberingNode(Graph& graph, Node node, const Memory& memory, ValueId before) {
  if (memory.kind == Memory::Kind::kHiddenState) {
    node.inputs.resize(std::max<size_t>(node.inputs.size(), kGruInitialState + 1), kNoValue);
    node.inputs[kGruInitialState] = before;
    return graph.nodes.emplace_back(std::move(node)).outputs[kGruFinalState];
  }
  ValueId joined = node.outputs[0];
  if (memory.kind == Memory::Kind::kPrefix) {
    node.inputs[0] = before;
  } else {
    joined = graph.Apply("Concat", {before, node.inputs[0]}, {{"axis", int64_t{memory.axis}}});
    node.inputs[0] = joined;
    node.history_axis = memory.axis;
  }
  graph.nodes.push_back(std::move(node));
  return LastFrames(graph, joined, memory);
}

}  // namespace

StepGraph MakeStepGraph(const Graph& graph, const StreamAnalysis& timing, int kept_outputs) {
  StepGraph step = {graph, timing.state};
  step.graph.nodes.clear();
  step.graph.outputs.resize(kept_outputs);
  auto memory = timing.memories.begin();
  int history_count = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (memory == timing.memories.end() || memory->node != index) {
      Node& node = step.graph.nodes.emplace_back(graph.nodes[index]);
      const auto squeezed = timing.squeezed_axes.find(index);
      if (squeezed != timing.squeezed_axes.end()) node.attributes.Set("axes", squeezed->second);
      continue;
    }
    std::string name = memory->kind == Memory::Kind::kHiddenState
                           ? GruName(graph, index)
                           : absl::StrCat("history_", history_count++);
    while (std::ranges::count(step.graph.inputs, name, &Port::name) > 0) name += '_';
    step.state.push_back(
        {static_cast<int>(step.graph.inputs.size()), static_cast<int>(step.graph.outputs.size())});
    const ValueId before = step.graph.AddInput({.name = name});
    const ValueId after = AddRememberingNode(step.graph, graph.nodes[index], *memory++, before);
    step.graph.outputs.push_back({.name = name, .value = after});
  }
  Prune(step.graph);
  return step;
}

std::string GruName(const Graph& graph, int node) {
  return absl::StrCat("gru_",
                      std::ranges::count(std::span(graph.nodes).first(node), "GRU", &Node::op));
}

}  // namespace gruve
