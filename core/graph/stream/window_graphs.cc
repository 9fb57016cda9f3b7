#include "gruve/graph/stream/window_graphs.h"

#include <algorithm>
#include <map>

#include "gruve/graph/operator.h"
#include "gruve/graph/simplify.h"

namespace gruve {
namespace {

// The time axis of each value that is computed from single frames.
using FrameValues = std::map<ValueId, int>;

// Returns the time axis of the node's output, if each of its frames comes from one input frame and
// from weights that are the same for every frame.
std::optional<int> FrameWiseAxis(const Graph& graph, int index, const Trace& trace,
                                 const FrameValues& values) {
  const Node& node = graph.nodes[index];
  if (node.outputs.size() != 1 || RecurrenceOf(node) != nullptr) return std::nullopt;
  std::optional<int> axis;
  for (int input = 0; input < std::ssize(node.inputs); ++input) {
    const ValueId id = node.inputs[input];
    if (id == kNoValue || trace.values[id].is_weight) continue;
    const auto found = values.find(id);
    const AxisUse* use =
        found != values.end() ? FindUse(trace.uses[index], input, found->second, 0) : nullptr;
    if (use == nullptr || use->kind != AxisUse::Kind::kFrameWise ||
        use->output_axis != axis.value_or(use->output_axis)) {
      return std::nullopt;
    }
    axis = use->output_axis;
  }
  const auto differs_by_frame = [&](const AxisUse& use) {
    const ValueId id = node.input(use.input);
    return use.output_axis == axis && id != kNoValue && trace.values[id].is_weight &&
           trace.values[id].size(use.axis) != 1;
  };
  return std::ranges::any_of(trace.uses[index], differs_by_frame) ? std::nullopt : axis;
}

WindowGraphs SplitAfter(const Graph& graph, int output_count, const FrameValues& values) {
  WindowGraphs split = {graph, graph};
  Graph& per_window = split.per_window;
  per_window.outputs.resize(output_count);
  std::erase_if(per_window.nodes,
                [&](const Node& node) { return values.contains(node.output(0)); });
  for (Port& input : per_window.inputs) {
    if (values.contains(input.value)) input.value = per_window.AddValue();
  }
  Prune(per_window);
  split.per_frame.outputs.clear();
  const std::vector<int> reads = per_window.UseCounts();
  for (const auto& [id, axis] : values) {
    if (reads[id] == 0) continue;
    const Port port = {.name = absl::StrCat("window_", split.feature_axes.size()), .value = id};
    split.per_frame.outputs.push_back(port);
    per_window.inputs.push_back(port);
    split.feature_axes.push_back(axis);
  }
  Prune(split.per_frame);
  return split;
}

// Gives each feature its type. Returns false unless one frame yields one frame of each.
bool SetFeatureTypes(const StreamAnalysis& analysis, PackedWeights& weights, WindowGraphs& split) {
  const Graph& graph = split.per_frame;
  const auto trace = MakeTrace(
      graph, AsPlanInputs(WithFrames(DeclaredShapes(graph, 1), analysis.input_axes, 1)), weights);
  for (size_t index = 0; index < graph.outputs.size() && trace.ok(); ++index) {
    const Value& feature = trace->values[graph.outputs[index].value];
    if (feature.size(split.feature_axes[index]) != 1) return false;
    split.per_window.inputs[graph.inputs.size() + index].type = feature.type;
  }
  return trace.ok();
}

}  // namespace

WindowGraphs SplitAtWindow(const Graph& graph, const StreamAnalysis& analysis,
                           PackedWeights& weights) {
  FrameValues inputs;
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    if (analysis.input_axes[index] != kNoTimeAxis)
      inputs[graph.inputs[index].value] = analysis.input_axes[index];
  }
  const InputShapes shapes =
      WithFrames(DeclaredShapes(graph, 1), analysis.input_axes, analysis.windows->frames);
  const absl::StatusOr<Trace> trace = MakeTrace(graph, AsPlanInputs(shapes), weights);
  FrameValues values = inputs;
  bool has_product = false;
  for (int index = 0; index < std::ssize(graph.nodes) && trace.ok(); ++index) {
    const std::optional<int> axis = FrameWiseAxis(graph, index, *trace, values);
    if (!axis) continue;
    values[graph.nodes[index].outputs[0]] = *axis;
    has_product |= FindOperator(graph.nodes[index].op)->packed_inputs.Contains(1);
  }
  // Any other work on a frame costs less than keeping its result.
  const int output_count = static_cast<int>(analysis.output_axes.size());
  WindowGraphs split = SplitAfter(graph, output_count, has_product ? values : inputs);
  if (SetFeatureTypes(analysis, weights, split)) return split;
  split = SplitAfter(graph, output_count, inputs);
  SetFeatureTypes(analysis, weights, split);
  return split;
}

}  // namespace gruve
