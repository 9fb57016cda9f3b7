#include "gruve/graph/stream/state_pairs.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "gruve/graph/operator.h"

namespace gruve {
namespace {

bool IsOneOf(const std::string& word, std::initializer_list<const char*> words) {
  return std::ranges::any_of(words, [&](const char* candidate) { return word == candidate; });
}

// Returns the inputs whose elements `node` passes on unchanged.
std::vector<ValueId> MovedInputs(const Node& node) {
  const InputSet& moved = FindOperator(node.op)->moved_inputs;
  std::vector<ValueId> inputs;
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    if (moved.Contains(index)) inputs.push_back(node.inputs[index]);
  }
  return inputs;
}

// Returns `value` and all the values that its elements are moved from. The search stops at any
// value for which `producers` has -1.
std::set<ValueId> SourcesOf(const Graph& graph, const std::vector<int>& producers, ValueId value) {
  std::set<ValueId> sources;
  for (std::vector<ValueId> pending = {value}; !pending.empty();) {
    const ValueId id = pending.back();
    pending.pop_back();
    if (id == kNoValue || !sources.insert(id).second || producers[id] < 0) continue;
    for (const ValueId input : MovedInputs(graph.nodes[producers[id]])) pending.push_back(input);
  }
  return sources;
}

// Returns whether `output` of `node` holds the new value of the node's state number `state`.
bool HoldsState(const Node& node, int output, int state) {
  const Recurrence* recurrence = RecurrenceOf(node);
  if (recurrence == nullptr || !recurrence->IsFinalState(output)) return state == 0;
  return output == recurrence->states[state].final_output;
}

// A name without the words that tell an input from an output.
struct NameStem {
  std::vector<std::string> words;
  // Equal words are not enough, as "audio_in" and "audio_out" show. One must suggest state.
  bool marks_state = false;
};

NameStem StemOf(const std::string& name) {
  std::string spaced;
  char last = ' ';
  for (const char c : name.substr(0, name.find(':'))) {
    if (absl::ascii_isdigit(c) != absl::ascii_isdigit(last) ||
        (absl::ascii_isupper(c) && absl::ascii_islower(last))) {
      spaced += ' ';
    }
    spaced += absl::ascii_isalnum(c) ? absl::ascii_tolower(c) : ' ';
    last = c;
  }
  NameStem stem;
  const std::vector<std::string> words = absl::StrSplit(spaced, ' ', absl::SkipEmpty());
  for (const std::string& word : words) {
    const bool after_h = !stem.words.empty() && stem.words.back() == "h";
    if (IsOneOf(word, {"in", "input", "out", "output"}) || (after_h && IsOneOf(word, {"0", "n"}))) {
      continue;
    }
    if (IsOneOf(word, {"next", "new", "prev", "previous", "updated", "past", "present"})) {
      stem.marks_state = true;
    } else if (!IsOneOf(word, {"init", "initial", "final", "last"})) {
      stem.words.push_back(IsOneOf(word, {"hn", "hx"}) ? "h" : word);
    }
  }
  for (const std::string& word : stem.words) {
    stem.marks_state |= word == "h";
    for (const char* part : {"buf", "cache", "carry", "hidden", "hist", "mem", "state"}) {
      stem.marks_state |= absl::StrContains(word, part);
    }
  }
  return stem;
}

bool NamesPair(const NameStem& input, const NameStem& output) {
  return !input.words.empty() && input.words == output.words &&
         (input.marks_state || output.marks_state);
}

absl::StatusOr<std::vector<StatePair>> NamedStatePairs(
    const Graph& graph, int output_count, const std::map<std::string, std::string>& names) {
  std::vector<StatePair> pairs;
  for (const auto& [input, output] : names) {
    const auto in = std::ranges::find(graph.inputs, input, &Port::name) - graph.inputs.begin();
    const auto out = std::ranges::find(graph.outputs, output, &Port::name) - graph.outputs.begin();
    if (in == std::ssize(graph.inputs)) {
      return Invalid("\"state\" in model.json names ", Quoted(input), ", which is not an input");
    }
    if (out >= output_count) {
      return Invalid("\"state\" in model.json names ", Quoted(output), ", which is not an output");
    }
    pairs.push_back({static_cast<int>(in), static_cast<int>(out)});
  }
  std::ranges::sort(pairs, {}, &StatePair::input);
  return pairs;
}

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
  UnpairedStateFinder(const Graph& graph, const StreamAnalysis& analysis, const ModelHints& hints,
                      const Trace& trace)
      : graph_(graph), analysis_(analysis), hints_(hints), trace_(trace) {
    std::vector<bool> recurrent_outputs(graph.constants.size());
    for (const Node& node : graph.nodes) {
      for (const ValueId output : node.outputs) {
        if (RecurrenceOf(node) != nullptr && output != kNoValue) recurrent_outputs[output] = true;
      }
    }
    follows_recurrence_ = PropagateUntilRecurrence(graph, std::move(recurrent_outputs));
    for (int input = 0; input < std::ssize(graph.inputs); ++input) {
      // A stream starts from an input's default, which only a one-frame model may need fed back.
      if (graph.inputs[input].default_value.IsDefined() && !analysis.one_frame) continue;
      if (!analysis.IsStateInput(input) && InputValue(input).is_present()) data_.push_back(input);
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
  bool HasTime(int input) const { return analysis_.input_axes[input] != kNoTimeAxis; }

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
    const bool has_frames =
        HasTime(input) && ((*port.axes)[analysis_.input_axes[input]].is_free() ||
                           hints_.time_axis.contains(port.name));
    std::vector<int> outputs;
    for (int output = 0; output < std::ssize(analysis_.output_axes) && !has_frames; ++output) {
      if (!analysis_.IsStateOutput(output) && Fits(input, output)) outputs.push_back(output);
    }
    if (!outputs.empty() && AreResults(input, outputs)) outputs.clear();
    return outputs;
  }

  // Returns whether `outputs` are the model's answers, which have the shape of `input` by chance.
  bool AreResults(int input, const std::vector<int>& outputs) const {
    const auto follows_recurrence = [&](int output) { return FollowsRecurrence(output); };
    if (StemOf(graph_.inputs[input].name).marks_state ||
        !std::ranges::all_of(outputs, follows_recurrence)) {
      return false;
    }
    if (HasTime(input)) {
      // A filter's output has the shape of its input, and an echo canceller has two such inputs.
      const int signal = *std::ranges::find_if(data_, [&](int other) { return HasTime(other); });
      return input == signal ||
             (outputs.size() == 1 && InputValue(input).dims.Conforms(InputValue(signal).dims));
    }
    if (analysis_.one_frame) return false;
    // A speaker's embedding reaches the answer through a recurrent node. A running total does not.
    std::vector<bool> reached(graph_.constants.size());
    reached[graph_.inputs[input].value] = true;
    reached = PropagateUntilRecurrence(graph_, std::move(reached));
    return std::ranges::none_of(outputs,
                                [&](int output) { return reached[graph_.outputs[output].value]; });
  }

  const Graph& graph_;
  const StreamAnalysis& analysis_;
  const ModelHints& hints_;
  const Trace& trace_;
  // For each value, whether it is computed from the output of a recurrent node.
  std::vector<bool> follows_recurrence_;
  // The inputs that are not known to be state.
  std::vector<int> data_;
};

}  // namespace

std::string AskForState(const Graph& graph, std::span<const StatePair> pairs) {
  const auto append = [&](std::string* text, const StatePair& pair) {
    absl::StrAppend(text, Quoted(graph.inputs[pair.input].name), ": ",
                    Quoted(graph.outputs[pair.output].name));
  };
  return absl::StrCat("; list all the state in model.json, such as {\"state\": {",
                      absl::StrJoin(pairs, ", ", append), "}}");
}

absl::StatusOr<std::vector<StatePair>> SuggestStatePairs(const Graph& graph, int output_count,
                                                         const ModelHints& hints) {
  if (hints.state) return NamedStatePairs(graph, output_count, *hints.state);
  const std::vector<int> producers = graph.Producers();
  // For each input, the final states of the recurrent nodes that start from it.
  std::map<ValueId, std::vector<ValueId>> final_states;
  for (const Node& node : graph.nodes) {
    const Recurrence* recurrence = RecurrenceOf(node);
    if (recurrence == nullptr) continue;
    for (const RecurrentState& state : recurrence->states) {
      for (const ValueId source : SourcesOf(graph, producers, node.input(state.initial_input))) {
        if (producers[source] < 0) final_states[source].push_back(node.output(state.final_output));
      }
    }
  }
  std::vector<NameStem> stems;
  for (const Port& input : graph.inputs) stems.push_back(StemOf(input.name));

  std::vector<StatePair> pairs;
  for (int output = 0; output < output_count; ++output) {
    const std::set<ValueId> sources = SourcesOf(graph, producers, graph.outputs[output].value);
    const NameStem stem = StemOf(graph.outputs[output].name);
    for (int input = 0; input < std::ssize(graph.inputs); ++input) {
      if (graph.inputs[input].default_value.IsDefined()) continue;
      const bool by_recurrence =
          std::ranges::any_of(final_states[graph.inputs[input].value],
                              [&](ValueId id) { return sources.contains(id); });
      // A model's only input is its data.
      if (graph.inputs.size() > 1 && (by_recurrence || NamesPair(stems[input], stem))) {
        pairs.push_back({input, output});
      }
    }
  }
  std::ranges::stable_sort(pairs, {}, &StatePair::input);
  return pairs;
}

bool CanFeedBack(const Graph& graph, const StatePair& pair, const Trace& trace) {
  const Value& input = trace.values[graph.inputs[pair.input].value];
  const Value& output = trace.values[graph.outputs[pair.output].value];
  return input.type == output.type && input.dims.Conforms(output.dims);
}

StatePairs ConfirmStatePairs(const Graph& graph, const std::vector<StatePair>& suggestions,
                             const Trace& trace) {
  std::vector<StatePair> fitting = suggestions;
  std::erase_if(fitting, [&](const StatePair& pair) { return !CanFeedBack(graph, pair, trace); });
  const auto rivals = [&](const StatePair& pair) {
    return std::ranges::count_if(fitting, [&](const StatePair& other) {
      return (other.input == pair.input) != (other.output == pair.output);
    });
  };
  // Where pairs compete for an input or an output, keep only those whose names match.
  std::vector<StatePair> chosen = fitting;
  std::erase_if(chosen, [&](const StatePair& pair) {
    return rivals(pair) > 0 && !NamesPair(StemOf(graph.inputs[pair.input].name),
                                          StemOf(graph.outputs[pair.output].name));
  });
  StatePairs result;
  for (const StatePair& pair : fitting) {
    const auto count = std::ranges::count(chosen, pair.input, &StatePair::input);
    if (count != 1 && result.ambiguity.empty()) {
      result.ambiguity =
          absl::StrCat("input ", Quoted(graph.inputs[pair.input].name),
                       " could be fed back in several ways", AskForState(graph, {&pair, 1}));
    }
  }
  std::ranges::copy_if(chosen, std::back_inserter(result.pairs), [&](const StatePair& pair) {
    return std::ranges::count(chosen, pair.input, &StatePair::input) == 1;
  });
  return result;
}

std::string WhyStateMayNotContinue(const Graph& graph, std::span<const StatePair> state,
                                   const TimeFlow& flow) {
  std::vector<int> producers = graph.Producers();
  for (const ExplicitStart& start : flow.explicit_starts) {
    for (const ValueId output : graph.nodes[start.node].outputs) {
      if (output != kNoValue) producers[output] = -1;
    }
  }
  const auto find_change = [&](const std::set<ValueId>& sources) -> std::string {
    for (const ValueId id : sources) {
      if (producers[id] < 0 || !MovedInputs(graph.nodes[producers[id]]).empty()) continue;
      return graph.nodes[producers[id]].Describe() +
             " changes the state between one step and the next";
    }
    return "";
  };

  std::vector<std::set<ValueId>> fed_back;
  for (const StatePair& pair : state) {
    fed_back.push_back(SourcesOf(graph, producers, graph.outputs[pair.output].value));
    if (std::string change = find_change(fed_back.back()); !change.empty()) return change;
  }
  for (const ExplicitStart& start : flow.explicit_starts) {
    const Node& node = graph.nodes[start.node];
    const std::set<ValueId> sources = SourcesOf(graph, producers, start.value);
    if (std::string change = find_change(sources); !change.empty()) return change;
    bool comes_back = false;
    for (size_t pair = 0; pair < state.size(); ++pair) {
      if (!sources.contains(graph.inputs[state[pair].input].value)) continue;
      for (int output = 0; output < std::ssize(node.outputs); ++output) {
        comes_back |=
            HoldsState(node, output, start.state) && fed_back[pair].contains(node.outputs[output]);
      }
    }
    if (!comes_back) return node.Describe() + " starts from a state that is not its own";
  }
  return "";
}

std::string AskAboutUnpairedState(const Graph& graph, const StreamAnalysis& analysis,
                                  const ModelHints& hints, const Trace& trace) {
  std::vector<StatePair> pairs = UnpairedStateFinder(graph, analysis, hints, trace).Find();
  if (pairs.empty()) return "";
  const std::string& name = graph.inputs[pairs[0].input].name;
  pairs.insert(pairs.end(), analysis.state.begin(), analysis.state.end());
  return absl::StrCat("input ", Quoted(name), " may or may not be state", AskForState(graph, pairs),
                      ", leaving out any input that is data");
}

}  // namespace gruve
