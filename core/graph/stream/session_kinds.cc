#include "gruve/graph/stream/session_kinds.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/stream/block_graph.h"
#include "gruve/graph/stream/call_analysis.h"
#include "gruve/graph/stream/state_pairs.h"
#include "gruve/graph/stream/time_axes.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Returns the sizes that the inputs declare for their time axes.
std::set<int64_t> DeclaredLengths(const Graph& graph, const StreamAnalysis& analysis) {
  std::set<int64_t> lengths;
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const int axis = analysis.input_axes[input];
    if (axis != kNoTimeAxis) lengths.insert((*graph.inputs[input].axes)[axis].size);
  }
  return lengths;
}

StreamAnalysis WithTimeAxesOf(const StreamAnalysis& frames) {
  return {.input_axes = frames.input_axes,
          .output_axes = frames.output_axes,
          .whole_state = frames.state};
}

absl::StatusOr<StreamAnalysis> AnalyzeUnprovedCalls(const Graph& graph,
                                                    const StreamAnalysis& frames,
                                                    const ModelHints& hints,
                                                    const std::vector<StatePair>& state,
                                                    PackedWeights& weights) {
  if (!hints.state && MayRunAlongFreeAxis(graph, state, weights)) {
    // One piece of advice on model.json is enough.
    if (absl::StrContains(frames.obstacle, "model.json")) return Invalid(frames.obstacle);
    return Invalid(frames.obstacle,
                   ". Each step can instead be one call of the file, though the answers then "
                   "depend on where the steps are cut",
                   AskForState(graph, frames.state.empty() ? state : frames.state));
  }
  GRUVE_ASSIGN_OR_RETURN(StreamAnalysis calls,
                         AnalyzeCallSessions(graph, static_cast<int>(frames.output_axes.size()),
                                             hints, frames.input_axes, weights));
  if (calls.call) {
    calls.call->whole_input_axes = frames.input_axes;
    calls.call->whole_output_axes = frames.output_axes;
  }
  return calls;
}

// Returns whether some of `state` starts a layer that runs backward. Its final state is that of the
// earliest frame, so it is not meant to be fed to the next call.
bool StartsBackwardLayer(const Graph& graph, const std::vector<StatePair>& state) {
  const std::vector<int> producers = graph.Producers();
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const Recurrence* recurrence = RecurrenceOf(node);
    if (recurrence == nullptr || node.attributes.String("direction", "forward") == "forward")
      return false;
    ValueId start = node.input(recurrence->states[0].initial_input);
    while (start != kNoValue && producers[start] >= 0)
      start = graph.nodes[producers[start]].input(0);
    return std::ranges::any_of(
        state, [&](const StatePair& pair) { return graph.inputs[pair.input].value == start; });
  });
}

absl::StatusOr<StreamAnalysis> AnalyzeWindows(const StreamAnalysis& frames, const ModelHints& hints,
                                              int64_t length) {
  if (hints.window && length != Axis::kFree && length != *hints.window) {
    return Invalid("\"window\" in model.json is ", *hints.window, ", but the model is fixed at ",
                   length, " frames");
  }
  StreamAnalysis windows = WithTimeAxesOf(frames);
  windows.windows = {hints.window.value_or(length), hints.hop.value_or(1)};
  return windows;
}

absl::StatusOr<StreamAnalysis> AnalyzeBlocks(const Graph& graph, const StreamAnalysis& frames,
                                             const ModelHints& hints, PackedWeights& weights) {
  // A loop would be unrolled for each trace, which takes seconds and proves nothing.
  if (const auto loop = std::ranges::find_if(graph.nodes, IsLoop); loop != graph.nodes.end()) {
    return Invalid(UnrecognisedLoopMessage(*loop));
  }
  const WholeModel model = {graph, WithFrames(DeclaredShapes(graph, 1), frames.input_axes, 1),
                            frames.input_axes, static_cast<int>(frames.output_axes.size()),
                            weights};
  const absl::StatusOr<BlockSize> size = FindBlockSize(model);
  if (!size.ok()) {
    if (hints.carries_state) return size.status();
    return Invalid(
        size.status().message(),
        R"(; for an answer to each window of N frames, write {"window": N} in model.json)");
  }
  GRUVE_ASSIGN_OR_RETURN(const BlockGraph block, MakeBlockGraph(model, *size));
  StreamAnalysis blocks = WithTimeAxesOf(frames);
  blocks.output_axes = block.step.output_axes;
  blocks.blocks = *size;
  return blocks;
}

// Makes a Reshape take its time axis from its input. Another size that was left open is filled in,
// unless it may be a free axis.
absl::Status FreeReshape(Graph& graph, Node& node, const Value& result, int axis,
                         bool has_free_axes) {
  const Tensor* given = graph.ConstantOf(node.inputs[1]);
  if (given == nullptr) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(*given, DataType::kInt64));
  const std::span<const int64_t> sizes = packed.values<const int64_t>();
  if (sizes[axis] < 1 || (has_free_axes && std::ranges::count(sizes, -1) > 0))
    return absl::OkStatus();
  Shape shape = has_free_axes ? Shape(sizes.begin(), sizes.end()) : result.shape();
  shape[axis] = -1;
  node.inputs[1] = graph.AddInts(shape);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<StreamAnalysis> AnalyzeOtherSessions(const Graph& graph,
                                                    const StreamAnalysis& frames,
                                                    const ModelHints& hints,
                                                    PackedWeights& weights) {
  if (frames.has_doubtful_state) return Invalid(frames.obstacle);
  GRUVE_ASSIGN_OR_RETURN(
      const std::vector<StatePair> state,
      SuggestCallState(graph, static_cast<int>(frames.output_axes.size()), hints));
  const std::set<int64_t> lengths = DeclaredLengths(graph, frames);
  const bool is_window = lengths.size() == 1 && *lengths.begin() > 1;
  if (!state.empty() && !hints.window &&
      (hints.state || !is_window || !StartsBackwardLayer(graph, state))) {
    // A layer's first state may be an input even though the model looks ahead or has a stride.
    if (!hints.state && !frames.state.empty() && lengths == std::set{Axis::kFree}) {
      if (auto blocks = AnalyzeBlocks(graph, frames, hints, weights); blocks.ok()) return blocks;
    }
    return AnalyzeUnprovedCalls(graph, frames, hints, state, weights);
  }
  if (const std::string obstacle = WhyNotTraceable(graph); !obstacle.empty()) {
    const bool has_shapes =
        std::ranges::all_of(graph.inputs, [](const Port& input) { return input.axes.has_value(); });
    return Invalid(obstacle, has_shapes ? R"(; fix its value under "constants" in model.json)"
                                        : "; export the model with its shapes");
  }
  if (lengths.size() != 1)
    return Invalid(frames.obstacle.empty() ? "\"window\" in model.json needs a \"time_axis\""
                                           : frames.obstacle);
  if (hints.window || is_window) return AnalyzeWindows(frames, hints, *lengths.begin());
  if (*lengths.begin() != Axis::kFree) return Invalid(frames.obstacle);
  return AnalyzeBlocks(graph, frames, hints, weights);
}

absl::Status FreeTimeAxes(Graph& graph, const StreamAnalysis& frames, PackedWeights& weights) {
  const std::set<int64_t> lengths = DeclaredLengths(graph, frames);
  if (lengths.size() != 1 || *lengths.begin() < 2) {
    return Invalid(
        "\"carry_state\" in model.json is only for a model that is fixed at a window of frames");
  }
  const int64_t length = *lengths.begin();
  const bool has_free_axes = DeclaredShapes(graph, 1) != DeclaredShapes(graph, 2);
  GRUVE_ASSIGN_OR_RETURN(const TracePair traces, MakeTracePair(graph, DeclaredShapes(graph, 1), {},
                                                               length, length, weights));
  const TimeFlow flow = FollowTime(graph, traces, frames.input_axes, frames.state, 0);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    Node& node = graph.nodes[index];
    if (node.inputs.empty() || node.inputs[0] == kNoValue ||
        !flow.dependence[node.inputs[0]].has_frames())
      continue;
    const TimeDependence& result =
        flow.dependence[node.outputs[0] != kNoValue ? node.outputs[0] : node.inputs[0]];
    if (node.op == "Reshape" && result.has_frames()) {
      GRUVE_RETURN_IF_ERROR(FreeReshape(graph, node, traces.long_trace.values[node.outputs[0]],
                                        result.axis, has_free_axes));
    }
    const AxisUse* use =
        FindUse(traces.long_trace.uses[index], 0, flow.dependence[node.inputs[0]].axis, 0);
    if (node.op == "Gather" && use != nullptr && use->kind == AxisUse::Kind::kSlice &&
        use->after == 0) {
      GRUVE_ASSIGN_OR_RETURN(Tensor last,
                             CreateInts(traces.long_trace.values[node.inputs[1]].shape(), {-1}));
      node.inputs[1] = graph.AddConstant(std::move(last));
    }
    // A causal convolution is often cut to the window's length, which is to say by its padding.
    if (node.op == "Slice" && node.input(2) != kNoValue && use != nullptr &&
        use->kind == AxisUse::Kind::kSlice && use->before == 0 && use->after > 0 &&
        traces.long_trace.values[node.inputs[2]].element_count() == 1 &&
        traces.long_trace.values[node.outputs[0]].size(use->axis) == length) {
      node.inputs[2] = graph.AddInts({-use->after});
    }
  }
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const int axis = frames.input_axes[input];
    if (axis != kNoTimeAxis) (*graph.inputs[input].axes)[axis] = {.name = "time"};
  }
  const absl::StatusOr<Trace> longer = MakeTrace(
      graph, AsPlanInputs(WithFrames(DeclaredShapes(graph, 1), frames.input_axes, 2 * length)),
      weights);
  if (!longer.ok()) {
    return Invalid("remove \"carry_state\" from model.json, since the model runs only on ", length,
                   " frames. On ", 2 * length, ": ", longer.status().message());
  }
  return absl::OkStatus();
}

}  // namespace gruve
