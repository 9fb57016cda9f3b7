#include "gruve/graph/stream/step_graph.h"

#include <algorithm>
#include <limits>

#include "gruve/graph/operator.h"
#include "gruve/graph/simplify.h"

namespace gruve {
namespace {

ValueId LastFrames(Graph& graph, ValueId value, const ImplicitState& implicit) {
  return graph.Apply("Slice", {value, graph.AddInts({-implicit.frames}),
                               graph.AddInts({std::numeric_limits<int64_t>::max()}),
                               graph.AddInts({implicit.axis})});
}

// Makes `node` start from the new input `before`. Returns the value that holds the state after the
// node has run; for a history of frames, only its last frames are the state.
ValueId StartFrom(Graph& graph, Node& node, const ImplicitState& implicit, ValueId before) {
  if (implicit.kind == ImplicitState::Kind::kRecurrent) {
    const RecurrentState& state = RecurrenceOf(node)->states[implicit.state];
    node.inputs.resize(std::max<size_t>(node.inputs.size(), state.initial_input + 1), kNoValue);
    node.inputs[state.initial_input] = before;
    return node.outputs[state.final_output];
  }
  if (implicit.kind == ImplicitState::Kind::kPrefix) {
    node.inputs[0] = before;
    return node.outputs[0];
  }
  node.inputs[0] =
      graph.Apply("Concat", {before, node.inputs[0]}, {{"axis", int64_t{implicit.axis}}});
  node.history_axis = implicit.axis;
  return node.inputs[0];
}

}  // namespace

StepGraph MakeStepGraph(const Graph& graph, const StreamAnalysis& analysis, int kept_outputs) {
  StepGraph step = {graph, analysis.state, analysis.input_axes, analysis.output_axes,
                    analysis.one_frame};
  step.graph.nodes.clear();
  step.graph.outputs.resize(kept_outputs);
  auto implicit = analysis.implicit_state.begin();
  int history_count = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    Node node = graph.nodes[index];
    const auto squeezed = analysis.squeezed_axes.find(index);
    if (squeezed != analysis.squeezed_axes.end()) node.attributes.Set("axes", squeezed->second);
    // A node has at most one history of frames, but may have several recurrent states.
    const ImplicitState* history = nullptr;
    for (; implicit != analysis.implicit_state.end() && implicit->node == index; ++implicit) {
      std::string name;
      if (implicit->kind == ImplicitState::Kind::kRecurrent) {
        name = RecurrentLayerName(graph, index);
        name += RecurrenceOf(node)->states[implicit->state].name_suffix;
      } else {
        name = absl::StrCat("history_", history_count++);
        history = &*implicit;
      }
      while (std::ranges::count(step.graph.inputs, name, &Port::name) > 0) name += '_';
      step.state.push_back({static_cast<int>(step.graph.inputs.size()),
                            static_cast<int>(step.graph.outputs.size())});
      const ValueId before = step.graph.AddInput({.name = name});
      step.graph.outputs.push_back(
          {.name = name, .value = StartFrom(step.graph, node, *implicit, before)});
    }
    step.graph.nodes.push_back(std::move(node));
    if (history != nullptr) {
      ValueId& after = step.graph.outputs.back().value;
      after = LastFrames(step.graph, after, *history);
    }
  }
  Prune(step.graph);
  return step;
}

}  // namespace gruve
