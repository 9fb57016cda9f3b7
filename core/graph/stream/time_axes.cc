#include "gruve/graph/stream/time_axes.h"

#include <algorithm>
#include <map>
#include <set>

#include "gruve/graph/op_context.h"
#include "gruve/graph/operator.h"

namespace gruve {
namespace {

bool CouldHaveTime(const Graph& graph, std::span<const StatePair> state, int input) {
  return graph.inputs[input].if_omitted == Port::IfOmitted::kRefuse &&
         std::ranges::count(state, input, &StatePair::input) == 0;
}

// Returns whether axes that share a name are time either in every input or in none.
bool AgreesWithNames(const Graph& graph, std::span<const StatePair> state,
                     const std::vector<int>& time_axes) {
  std::set<std::string> of_time;
  std::set<std::string> of_others;
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    if (!CouldHaveTime(graph, state, input)) continue;
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis].name.empty()) continue;
      const bool is_time = axis == time_axes[input];
      if (is_time || time_axes[input] == kNoTimeAxis ||
          axes[axis].name != axes[time_axes[input]].name) {
        (is_time ? of_time : of_others).insert(axes[axis].name);
      }
    }
  }
  return std::ranges::none_of(of_time, [&](const auto& name) { return of_others.contains(name); });
}

// Lists the ways to pick at most one free axis of each input as time, those with more axes first.
std::vector<std::vector<int>> FreeAxisChoices(const Graph& graph,
                                              std::span<const StatePair> state) {
  constexpr size_t kMaxListed = 4096;
  constexpr size_t kMaxTried = 32;
  std::vector<std::vector<int>> choices = {std::vector<int>(graph.inputs.size(), kNoTimeAxis)};
  for (int input = 0; input < std::ssize(graph.inputs); ++input) {
    if (!CouldHaveTime(graph, state, input)) continue;
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    const size_t known = choices.size();
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      for (size_t i = 0; i < known && axes[axis].is_free() && choices.size() < kMaxListed; ++i) {
        choices.push_back(choices[i]);
        choices.back()[input] = axis;
      }
    }
  }
  choices.erase(choices.begin());
  std::erase_if(choices,
                [&](const auto& choice) { return !AgreesWithNames(graph, state, choice); });
  std::ranges::stable_sort(
      choices, {}, [](const auto& choice) { return std::ranges::count(choice, kNoTimeAxis); });
  choices.resize(std::min(choices.size(), kMaxTried));
  return choices;
}

bool SomeSequenceChangesLength(const Graph& graph, const TracePair& traces) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const Recurrence* recurrence = RecurrenceOf(node);
    if (recurrence == nullptr) return false;
    const int axis = RecurrentTimeAxis(node);
    const ValueId x = node.inputs[recurrence->sequence_input];
    return traces.short_trace.values[x].size(axis) != traces.long_trace.values[x].size(axis);
  });
}

// Returns the axis of a node's output that `axis` of one of its inputs becomes, or kNoTimeAxis.
int AxisInOutput(const Trace& trace, const Node& node, int index, int input, int axis, int output) {
  const AxisUse* use = FindUse(trace.uses[index], input, axis, output);
  if (use == nullptr) return kNoTimeAxis;
  if (use->kind != AxisUse::Kind::kReshape) return use->output_axis;
  const Dims& in = trace.values[node.inputs[input]].dims;
  const Dims& out = trace.values[node.outputs[output]].dims;
  for (int same = 0; same < out.rank(); ++same) {
    if (out.size(same) == in.size(axis) && out.CountBetween(0, same) == in.CountBetween(0, axis))
      return same;
  }
  return kNoTimeAxis;
}

// Returns how many single frames a node takes from along `axis` of its first input.
int64_t SingleFramesTaken(const Trace& trace, const Node& node, int axis) {
  const Dims& in = trace.values[node.inputs[0]].dims;
  if (node.op == "Gather") {
    return trace.values[node.inputs[1]].element_count() == 1 &&
           ResolveAxis(node.attributes.Int("axis", 0), in.rank()).value_or(kNoTimeAxis) == axis;
  }
  if (node.op != "Split" && node.op != "Slice") return 0;
  return std::ranges::count_if(node.outputs, [&](ValueId output) {
    return output != kNoValue && trace.values[output].dims.Conforms(in.With(axis, 1, 0));
  });
}

// Follows an axis of an input through everything that pads, cuts or resamples it. Returns whether a
// recurrent layer runs along it: one that is a node, a loop, or was unrolled into single frames.
bool IsAxisOfWindow(const Graph& graph, const Trace& trace, int graph_input, int first_axis) {
  std::vector<int> axes(trace.values.size(), kNoTimeAxis);
  axes[graph.inputs[graph_input].value] = first_axis;
  std::map<ValueId, int64_t> frames_taken;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    const Recurrence* recurrence = RecurrenceOf(node);
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      const ValueId id = node.inputs[input];
      if (id == kNoValue || axes[id] == kNoTimeAxis) continue;
      const int axis = axes[id];
      const int64_t frames = trace.values[id].size(axis);
      if (frames < 2) continue;
      if (recurrence != nullptr && input == recurrence->sequence_input &&
          axis == RecurrentTimeAxis(node))
        return true;
      if (IsLoop(node) && axis == 0) return true;
      if (input == 0 && (frames_taken[id] += SingleFramesTaken(trace, node, axis)) >= frames)
        return true;
      for (int output = 0; output < std::ssize(node.outputs); ++output) {
        const ValueId result = node.outputs[output];
        if (result == kNoValue || axes[result] != kNoTimeAxis) continue;
        axes[result] = AxisInOutput(trace, node, index, input, axis, output);
      }
    }
  }
  return false;
}

// Fixed axes cannot be varied, so each is followed through the graph instead.
std::vector<int> FindFixedTimeAxes(const Graph& graph, std::span<const StatePair> state,
                                   PackedWeights& weights) {
  constexpr int kMaxInputs = 32;
  std::vector<int> found(graph.inputs.size(), kNoTimeAxis);
  auto traces = MakeTracePair(graph, DeclaredShapes(graph, 1), found, 1, 1, weights);
  for (int input = 0; traces.ok() && input < std::min<int64_t>(std::ssize(found), kMaxInputs);
       ++input) {
    if (!CouldHaveTime(graph, state, input)) continue;
    const std::vector<Axis>& axes = *graph.inputs[input].axes;
    std::vector<int> reaching;
    for (int axis = 0; axis < std::ssize(axes); ++axis) {
      if (axes[axis].size < 1) continue;
      std::vector<int> trial(found.size(), kNoTimeAxis);
      trial[input] = axis;
      traces->short_frames = traces->long_frames = axes[axis].size;
      if (FollowTime(graph, *traces, trial, state, 0).reaches_recurrence) reaching.push_back(axis);
    }
    // An axis of size 1, as of a single feature, can seem to reach a layer too.
    if (reaching.size() != 1 && state.empty()) {
      reaching.clear();
      for (int axis = 0; axis < std::ssize(axes); ++axis) {
        if (IsAxisOfWindow(graph, traces->long_trace, input, axis)) reaching.push_back(axis);
      }
    }
    if (reaching.size() == 1) found[input] = reaching[0];
  }
  return found;
}

}  // namespace

std::vector<int> FindTimeAxes(const Graph& graph, std::span<const StatePair> state,
                              PackedWeights& weights) {
  const std::vector<std::vector<int>> choices = FreeAxisChoices(graph, state);
  for (const auto& [shorter, longer] : kTrialLengths) {
    // Try batch 2 first, since 1 broadcasts and hides a wrong choice. Some files need 1.
    for (const int64_t free_size : {2, 1}) {
      for (const std::vector<int>& choice : choices) {
        const auto traces = MakeTracePair(graph, DeclaredShapes(graph, free_size), choice, shorter,
                                          longer, weights);
        if (traces.ok() && SomeSequenceChangesLength(graph, *traces)) return choice;
      }
    }
  }
  return FindFixedTimeAxes(graph, state, weights);
}

std::string UnrecognisedLoopMessage(const Node& loop) {
  return loop.Describe() +
         " is not one that gruve recognises as a recurrent layer; if the file was converted from "
         "Keras, serve the Keras model";
}

absl::StatusOr<int> HintedTimeAxis(const ModelHints& hints, const Port& port, int rank) {
  const auto hint = hints.time_axis.find(port.name);
  if (hint == hints.time_axis.end()) return kNoTimeAxis;
  const absl::StatusOr<int> axis = ResolveAxis(hint->second, rank);
  if (!axis.ok())
    return Within("\"time_axis\" of " + Quoted(port.name) + " in model.json", axis.status());
  return *axis;
}

}  // namespace gruve
