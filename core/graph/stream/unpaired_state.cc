#include "gruve/graph/stream/unpaired_state.h"

#include <algorithm>

#include "gruve/graph/operator.h"
#include "gruve/graph/stream/state_pairs.h"

namespace gruve {
namespace {

// Extends `reached`, which is indexed by ValueId, to all that is computed from those values without
// passing through a recurrent node.
std::vector<bool> PropagateUntilRecurrence(const Graph& graph, std::vector<bool> reached) {
  for (const Node& node : graph.nodes) {
    if (RecurrenceOf(node) != nullptr || FindOperator(node.op)->reads_shape_only) continue;
    const auto is_reached = [&](ValueId id) { return id != kNoValue && reached[id]; };
    if (std::ranges::none_of(node.inputs, is_reached)) continue;
    for (const ValueId output : node.outputs) {
      if (output != kNoValue) reached[output] = true;
    }
  }
  return reached;
}

std::vector<int64_t> SizesOtherThanOne(const Value& value) {
  const Shape shape = value.shape();
  std::vector<int64_t> sizes(shape.begin(), shape.end());
  std::erase(sizes, 1);
  return sizes;
}

class UnpairedStateFinder {
 public:
  UnpairedStateFinder(const Graph& graph, const StreamAnalysis& timing, const ModelHints& hints,
                      const Trace& trace)
      : graph_(graph), timing_(timing), hints_(hints), trace_(trace) {
    std::vector<bool> recurrent_outputs(graph.constants.size());
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) {
        if (RecurrenceOf(node) != nullptr && output != kNoValue) recurrent_outputs[output] = true;
      }
    }
    follows_recurrence_ = PropagateUntilRecurrence(graph, std::move(recurrent_outputs));
    for (int input = 0; input < std::ssize(graph.inputs); ++input) {
      if (!timing.IsStateInput(input) && InputValue(input).is_present()) data_.push_back(input);
    }
  }

  // Returns the likeliest output for each input that might be state.
  std::vector<StatePair> Find() const {
    std::vector<StatePair> doubts;
    // State usually comes after the data, so later inputs choose first.
    for (auto input = data_.rbegin(); input != data_.rend(); ++input) {
      std::vector<int> outputs = OutputsThatMayFeed(*input);
      std::erase_if(outputs, [&](int output) {
        return std::ranges::count(doubts, output, &StatePair::output) > 0;
      });
      // At least one input must be data.
      if (outputs.empty() || doubts.size() + 1 == data_.size()) continue;
      // An output that comes from a recurrent node is more likely to be an answer than state.
      const auto follows_recurrence = [&](int output) { return FollowsRecurrence(output); };
      doubts.insert(doubts.begin(),
                    {*input, *std::ranges::min_element(outputs, {}, follows_recurrence)});
    }
    return doubts;
  }

 private:
  const Value& InputValue(int input) const { return trace_.values[graph_.inputs[input].value]; }
  bool FollowsRecurrence(int output) const {
    return follows_recurrence_[graph_.outputs[output].value];
  }
  bool HasTime(int input) const { return timing_.input_axes[input] != kNoTimeAxis; }

  // Returns whether `output` could be fed to `input`. A caller might add or drop axes of size 1 on
  // the way, but that is too weak a sign for an output that comes from a recurrent node.
  bool Fits(int input, int output) const {
    const Value& in = InputValue(input);
    const Value& out = trace_.values[graph_.outputs[output].value];
    return CanFeedBack(graph_, {input, output}, trace_) ||
           (!FollowsRecurrence(output) && in.type == out.type &&
            SizesOtherThanOne(in) == SizesOtherThanOne(out));
  }

  std::vector<int> OutputsThatMayFeed(int input) const {
    const Port& port = graph_.inputs[input];
    // An input is data if its length is free, or if the user has named its time axis.
    const bool has_frames = HasTime(input) && ((*port.axes)[timing_.input_axes[input]].is_free() ||
                                               hints_.time_axis.contains(port.name));
    std::vector<int> outputs;
    for (int output = 0; output < std::ssize(timing_.output_axes) && !has_frames; ++output) {
      if (!timing_.IsStateOutput(output) && Fits(input, output)) outputs.push_back(output);
    }
    if (!outputs.empty() && AreAnswers(input, outputs)) outputs.clear();
    return outputs;
  }

  // Returns whether `outputs` are the model's answers, which have the shape of `input` by chance.
  bool AreAnswers(int input, const std::vector<int>& outputs) const {
    const auto follows_recurrence = [&](int output) { return FollowsRecurrence(output); };
    if (IsNamedLikeState(graph_.inputs[input].name) ||
        !std::ranges::all_of(outputs, follows_recurrence)) {
      return false;
    }
    if (HasTime(input)) {
      // A filter answers in the shape of its signal, and an echo canceller takes two such signals.
      const int signal = *std::ranges::find_if(data_, [&](int other) { return HasTime(other); });
      return input == signal ||
             (outputs.size() == 1 && InputValue(input).dims.Conforms(InputValue(signal).dims));
    }
    if (timing_.one_frame) return false;
    // A speaker's embedding reaches the answer through a recurrent node, but a running total
    // bypasses it.
    std::vector<bool> reached(graph_.constants.size());
    reached[graph_.inputs[input].value] = true;
    reached = PropagateUntilRecurrence(graph_, std::move(reached));
    return std::ranges::none_of(outputs,
                                [&](int output) { return reached[graph_.outputs[output].value]; });
  }

  const Graph& graph_;
  const StreamAnalysis& timing_;
  const ModelHints& hints_;
  const Trace& trace_;
  // For each value, whether it is computed from the output of a recurrent node.
  std::vector<bool> follows_recurrence_;
  // The inputs that are not known to be state.
  std::vector<int> data_;
};

}  // namespace

std::string AskAboutUnpairedState(const Graph& graph, const StreamAnalysis& timing,
                                  const ModelHints& hints, const Trace& trace) {
  std::vector<StatePair> pairs = UnpairedStateFinder(graph, timing, hints, trace).Find();
  if (pairs.empty()) return "";
  const std::string& name = graph.inputs[pairs[0].input].name;
  pairs.insert(pairs.end(), timing.state.begin(), timing.state.end());
  return absl::StrCat("input ", Quoted(name), " may or may not be state", AskForState(graph, pairs),
                      ", leaving out any input that is data");
}

}  // namespace gruve
