#include "gruve/graph/stream/call_timing.h"

#include <algorithm>

#include "gruve/graph/stream/state_pairs.h"

namespace gruve {
namespace {

// Most files run on one frame. The others need a multiple of a stride, or a whole block of samples.
constexpr int64_t kCallLengths[] = {1, 12, 240, 512};

// Returns the axis of each data input that may vary from call to call. That is its time axis if one
// was found, or else its last free axis, other than axis 0, which is likely to be the batch.
std::vector<int> CallLengthAxes(const Graph& graph, const StreamAnalysis& timing,
                                const std::vector<int>& time_axes) {
  const bool has_time = std::ranges::count(time_axes, kNoTimeAxis) < std::ssize(time_axes);
  std::vector<int> length_axes(graph.inputs.size(), kNoTimeAxis);
  for (int input = 0; input < std::ssize(length_axes); ++input) {
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    for (int axis = 0; axis < std::ssize(axes) && !timing.IsStateInput(input); ++axis) {
      const bool fits = has_time ? axis == time_axes[input] : axis > 0;
      if (fits && axes[axis].is_free()) length_axes[input] = axis;
    }
  }
  return length_axes;
}

absl::Status CheckCallFeedsBack(const Graph& graph, const StreamAnalysis& timing,
                                const Trace& trace) {
  for (const StatePair& pair : timing.state) {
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

}  // namespace

absl::StatusOr<StreamAnalysis> FindCallTiming(const Graph& graph, int output_count,
                                              const ModelHints& hints,
                                              const std::vector<int>& time_axes,
                                              PackedWeights& weights) {
  if (const std::string obstacle = WhyNotProbed(graph); !obstacle.empty()) {
    return Unsupported("its state cannot be held, since ", obstacle);
  }
  StreamAnalysis timing = {.input_axes = std::vector<int>(graph.inputs.size(), kNoTimeAxis),
                           .output_axes = std::vector<int>(output_count, kNoTimeAxis),
                           .one_frame = true};
  GRUVE_ASSIGN_OR_RETURN(timing.state, SuggestStatePairs(graph, output_count, hints));
  const std::vector<int> axes = CallLengthAxes(graph, timing, time_axes);
  absl::Status first_error;
  for (const int64_t length : kCallLengths) {
    const auto probe = MakeProbe(graph, DeclaredShapes(graph, 1), axes, length, length, weights);
    const absl::Status status =
        probe.ok() ? CheckCallFeedsBack(graph, timing, probe->long_trace) : probe.status();
    if (status.ok()) {
      timing.call = StreamAnalysis::Call{length, axes};
      return timing;
    }
    first_error.Update(status);
  }
  return first_error;
}

}  // namespace gruve
