#include "gruve/graph/stream/call_analysis.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/simplify.h"
#include "gruve/graph/stream/state_pairs.h"
#include "gruve/graph/stream/time_axes.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Most files run on one frame. The others need a multiple of a stride, or a whole block of samples.
constexpr int64_t kCallLengths[] = {1, 12, 240, 512};

// Returns the axis of each data input that may vary from call to call. That is its time axis if one
// was found, or else its last free axis, other than axis 0, which is likely to be the batch.
std::vector<int> CallLengthAxes(const Graph& graph, const StreamAnalysis& analysis,
                                const std::vector<int>& time_axes) {
  const bool has_time = std::ranges::count(time_axes, kNoTimeAxis) < std::ssize(time_axes);
  std::vector<int> length_axes(graph.inputs.size(), kNoTimeAxis);
  for (int input = 0; input < std::ssize(length_axes); ++input) {
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    for (int axis = 0; axis < std::ssize(axes) && !analysis.IsStateInput(input); ++axis) {
      const bool fits = has_time ? axis == time_axes[input] : axis > 0;
      if (fits && axes[axis].is_free()) length_axes[input] = axis;
    }
  }
  return length_axes;
}

absl::Status CheckCallFeedsBack(const Graph& graph, const StreamAnalysis& analysis,
                                const Trace& trace) {
  for (const StatePair& pair : analysis.state) {
    if (CanFeedBack(graph, pair, trace)) continue;
    const Port& input = graph.inputs[pair.input];
    const Port& output = graph.outputs[pair.output];
    return Unsupported("state ", Quoted(input.name), " is ", trace.values[input.value].Describe(),
                       ", but ", Quoted(output.name), ", which feeds it, is ",
                       trace.values[output.value].Describe(),
                       "; state must keep its type and shape");
  }
  return absl::OkStatus();
}

// Returns a copy of `graph` in which each small input that decides a shape or a branch is absent,
// and defaults to ones. Such a graph can be traced.
Graph WithSampleValues(Graph graph) {
  constexpr int64_t kMaxElements = 64;
  const std::vector<bool> decides_shape = FindShapeInputs(graph);
  for (size_t index = 0; index < graph.inputs.size(); ++index) {
    Port& input = graph.inputs[index];
    if (!decides_shape[index] || input.if_omitted != Port::IfOmitted::kRefuse || !input.axes)
      continue;
    const absl::StatusOr<Dims> dims = Dims::Packed(ShapeWithFreeSize(input, 1));
    if (!dims.ok() || dims->element_count() > kMaxElements) continue;
    input.default_value = Ones(dims->Sizes(), input.type).value_or(Tensor());
    input.if_omitted = Port::IfOmitted::kAbsent;
  }
  return graph;
}

// Keeps the pairs whose shapes fit. It is an error if that leaves any doubt.
absl::Status ConfirmCallState(const Graph& graph, const ModelHints& hints, const Trace& trace,
                              StreamAnalysis& analysis) {
  StreamAnalysis confirmed = analysis;
  StatePairs pairs = ConfirmStatePairs(graph, analysis.state, trace);
  if (!pairs.ambiguity.empty()) return Invalid(pairs.ambiguity);
  confirmed.state = std::move(pairs.pairs);
  for (const StatePair& pair : analysis.state) {
    if (!confirmed.IsStateInput(pair.input)) return CheckCallFeedsBack(graph, analysis, trace);
  }
  const std::string request = AskAboutUnpairedState(graph, confirmed, hints, trace);
  if (!request.empty()) return Invalid(request);
  analysis = std::move(confirmed);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<StatePair>> SuggestCallState(const Graph& graph, int output_count,
                                                        const ModelHints& hints) {
  GRUVE_ASSIGN_OR_RETURN(std::vector<StatePair> pairs,
                         SuggestStatePairs(graph, output_count, hints));
  for (int input = 0; input < std::ssize(graph.inputs) && !hints.state && graph.inputs.size() > 1;
       ++input) {
    for (int output = 0; output < output_count; ++output) {
      // PyTorch's users name the final states hn and cn, or stateN.
      if (std::ranges::count(pairs, input, &StatePair::input) == 0 &&
          absl::EqualsIgnoreCase(graph.inputs[input].name + "n", graph.outputs[output].name)) {
        pairs.push_back({input, output});
      }
    }
  }
  std::ranges::stable_sort(pairs, {}, &StatePair::input);
  return pairs;
}

bool MayRunAlongFreeAxis(const Graph& given, std::span<const StatePair> state,
                         PackedWeights& weights) {
  const Graph graph = WithSampleValues(given);
  if (!WhyNotTraceable(graph).empty()) return false;
  const std::vector<int> time_axes = FindTimeAxes(graph, state, weights);
  const bool has_loop = std::ranges::any_of(graph.nodes, IsLoop);
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    if (time_axes[input] != kNoTimeAxis && axes[time_axes[input]].is_free()) return true;
    const bool is_data = std::ranges::count(state, input, &StatePair::input) == 0;
    if (has_loop && is_data && std::ranges::any_of(axes, &Axis::is_free)) return true;
  }
  return false;
}

absl::StatusOr<StreamAnalysis> AnalyzeCallSessions(const Graph& given, int output_count,
                                                   const ModelHints& hints,
                                                   const std::vector<int>& time_axes,
                                                   PackedWeights& weights) {
  const Graph graph = WithSampleValues(given);
  if (const std::string obstacle = WhyNotTraceable(graph); !obstacle.empty()) {
    return Unsupported("its state cannot be held, since ", obstacle);
  }
  StreamAnalysis analysis = {.input_axes = std::vector<int>(graph.inputs.size(), kNoTimeAxis),
                             .output_axes = std::vector<int>(output_count, kNoTimeAxis),
                             .one_frame = true};
  GRUVE_ASSIGN_OR_RETURN(analysis.state, SuggestCallState(given, output_count, hints));
  StreamAnalysis::Call call = {.length_axes = CallLengthAxes(graph, analysis, time_axes)};
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    const Port& port = graph.inputs[input];
    if (port.if_omitted == given.inputs[input].if_omitted) continue;
    if (analysis.IsStateInput(input)) {
      return Unsupported("its state cannot be held, since the values of state ", Quoted(port.name),
                         " decide a shape");
    }
    call.sample_values[input] = port.default_value;
    call.length_axes[input] = kNoTimeAxis;
  }
  absl::Status first_error;
  for (const int64_t length : kCallLengths) {
    const InputShapes shapes = WithFrames(DeclaredShapes(graph, 1), call.length_axes, length);
    const absl::StatusOr<Trace> trace = MakeTrace(graph, AsPlanInputs(shapes), weights);
    const absl::Status status = !trace.ok()   ? trace.status()
                                : hints.state ? CheckCallFeedsBack(graph, analysis, *trace)
                                              : ConfirmCallState(graph, hints, *trace, analysis);
    if (status.ok()) {
      call.sample_length = length;
      analysis.call = std::move(call);
      return analysis;
    }
    // An error about the state says more than one about a length that the graph does not take.
    if (first_error.ok() || trace.ok()) first_error = status;
  }
  return first_error;
}

}  // namespace gruve
