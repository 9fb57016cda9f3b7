#include "gruve/graph/stream/stream_analysis.h"

#include <algorithm>

#include "gruve/graph/operator.h"
#include "gruve/graph/stream/state_pairs.h"
#include "gruve/graph/stream/time_axes.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

std::string NoTimeAxisMessage(const Graph& graph) {
  if (const auto loop = std::ranges::find_if(graph.nodes, IsLoop); loop != graph.nodes.end()) {
    return UnrecognisedLoopMessage(*loop);
  }
  return absl::StrCat(
      "no recurrent layer was found to run along a free axis of an input; if an axis is time, name "
      R"(it in model.json, such as {"time_axis": {)",
      Quoted(graph.inputs.empty() ? "x" : graph.inputs[0].name), ": 1}}");
}

absl::Status CheckHintedNames(const Graph& graph, const ModelHints& hints) {
  for (const auto& [name, axis] : hints.time_axis) {
    if (std::ranges::count(graph.inputs, name, &Port::name) +
            std::ranges::count(graph.outputs, name, &Port::name) ==
        0) {
      return Invalid("\"time_axis\" in model.json names ", Quoted(name),
                     ", which is neither an input nor an output");
    }
  }
  return absl::OkStatus();
}

class StreamAnalyzer {
 public:
  StreamAnalyzer(const Graph& graph, const ModelHints& hints, PackedWeights& weights,
                 StreamAnalysis& analysis)
      : graph_(graph), hints_(hints), weights_(weights), analysis_(analysis) {}

  absl::Status Find(const std::vector<StatePair>& suggestions) {
    GRUVE_RETURN_IF_ERROR(FindInputAxes(suggestions));
    const absl::StatusOr<TracePair> traces = TraceAtTwoLengths();
    if (!traces.ok()) return HandleTraceFailure(traces.status());
    GRUVE_RETURN_IF_ERROR(ConfirmState(suggestions, traces->long_trace));

    TimeFlow flow =
        FollowTime(graph_, *traces, analysis_.input_axes, analysis_.state, output_count());
    GRUVE_RETURN_IF_ERROR(FindOutputAxes(flow, traces->long_trace));
    if (!has_time_) SetObstacle(ObstacleWithoutTime(traces->long_trace, flow));
    if (!hints_.state && !hints_.takes_doubtful_state_for_data) {
      RefuseUnpairedState(traces->long_trace);
    }
    if (analysis_.one_frame && flow.joins_sequences) {
      SetObstacle(
          "two of its inputs are joined along time; if one is state, list it in model.json");
    }
    if (analysis_.needs_proof()) {
      SetObstacle(flow.obstacle);
      SetObstacle(WhyStateMayNotContinue(graph_, analysis_.state, flow));
      analysis_.implicit_state = std::move(flow.implicit_state);
      if (analysis_.obstacle.empty() && frames_ == Axis::kFree)
        SetObstacle(ObstacleAtMaxLength(*traces));
      if (!analysis_.one_frame) RecordSqueezedAxes(flow, traces->long_trace);
    }
    return absl::OkStatus();
  }

 private:
  int output_count() const { return static_cast<int>(analysis_.output_axes.size()); }

  // Only the first obstacle is kept. An empty one changes nothing.
  void SetObstacle(const std::string& obstacle) {
    if (analysis_.obstacle.empty()) analysis_.obstacle = obstacle;
  }

  absl::Status FindInputAxes(const std::vector<StatePair>& suggestions) {
    std::vector<int>& axes = analysis_.input_axes;
    for (size_t index = 0; index < axes.size(); ++index) {
      const Port& input = graph_.inputs[index];
      GRUVE_ASSIGN_OR_RETURN(axes[index], HintedTimeAxis(hints_, input, std::ssize(*input.axes)));
    }
    if (std::ranges::count(axes, kNoTimeAxis) == std::ssize(axes)) {
      axes = FindTimeAxes(graph_, suggestions, weights_);
    }
    for (size_t index = 0; index < axes.size(); ++index) {
      if (axes[index] == kNoTimeAxis) continue;
      const Port& input = graph_.inputs[index];
      const int64_t size = (*input.axes)[axes[index]].size;
      if (has_time_ && size != frames_)
        SetObstacle("its inputs declare different numbers of frames");
      if (size != 1 && size != Axis::kFree) {
        SetObstacle(absl::StrCat("input ", Quoted(input.name), " is fixed at ", size, " frames"));
      }
      if (!has_time_) first_time_axis_ = {axes[index], static_cast<int>(input.axes->size())};
      has_time_ = true;
      has_one_frame_input_ |= size == 1;
      has_longer_input_ |= size > 1;
      frames_ = size;
    }
    analysis_.one_frame = frames_ == 1;
    return absl::OkStatus();
  }

  absl::StatusOr<TracePair> TraceAtTwoLengths() {
    const InputShapes shapes = DeclaredShapes(graph_, 1);
    if (frames_ != Axis::kFree)
      return MakeTracePair(graph_, shapes, {}, frames_, frames_, weights_);
    auto traces = MakeTracePair(graph_, shapes, analysis_.input_axes, kShortProofFrames,
                                kLongProofFrames, weights_);
    if (traces.ok()) return traces;
    SetObstacle(
        absl::StrCat("it does not take every number of frames: ", traces.status().message()));
    for (const auto& [shorter, longer] : kTrialLengths) {
      if (!traces.ok())
        traces = MakeTracePair(graph_, shapes, analysis_.input_axes, shorter, longer, weights_);
    }
    return traces;
  }

  // Repeats the proof at kMaxProofFrames.
  std::string ObstacleAtMaxLength(const TracePair& traces) const {
    const InputShapes shapes =
        WithFrames(DeclaredShapes(graph_, 1), analysis_.input_axes, kMaxProofFrames);
    absl::StatusOr<Trace> trace = MakeTrace(graph_, AsPlanInputs(shapes), weights_);
    if (!trace.ok()) {
      return absl::StrCat("it does not take every number of frames: ", trace.status().message());
    }
    const TracePair longest = {traces.short_frames, kMaxProofFrames, traces.short_trace,
                               *std::move(trace)};
    const TimeFlow flow =
        FollowTime(graph_, longest, analysis_.input_axes, analysis_.state, output_count());
    if (!flow.obstacle.empty() || flow.implicit_state == analysis_.implicit_state)
      return flow.obstacle;
    return "what it remembers depends on the number of frames";
  }

  // A failed trace fails the load, unless the graph might run with other sizes of its free axes.
  absl::Status HandleTraceFailure(const absl::Status& status) {
    const bool has_free_axis = std::ranges::any_of(graph_.inputs, [](const Port& input) {
      return std::ranges::any_of(*input.axes, &Axis::is_free);
    });
    if (!has_free_axis || absl::IsUnimplemented(status) || absl::IsFailedPrecondition(status)) {
      return status;
    }
    if (!has_time_ && std::ranges::any_of(graph_.nodes, IsLoop))
      SetObstacle(NoTimeAxisMessage(graph_));
    SetObstacle(absl::StrCat(
        "gruve found no sizes of its free axes at which it runs, so export it with fixed ones: ",
        status.message()));
    return absl::OkStatus();
  }

  absl::Status ConfirmState(std::vector<StatePair> suggestions, const Trace& trace) {
    if (!hints_.state) {
      std::erase_if(suggestions, [&](const StatePair& pair) {
        return analysis_.input_axes[pair.input] != kNoTimeAxis;
      });
      StatePairs confirmed = ConfirmStatePairs(graph_, suggestions, trace);
      SetObstacle(confirmed.ambiguity);
      analysis_.state = std::move(confirmed.pairs);
      for (const StatePair& pair : suggestions) {
        // A one-frame model gives wrong answers if its state is not fed back.
        if (!analysis_.one_frame || analysis_.IsStateInput(pair.input)) continue;
        SetObstacle(absl::StrCat("input ", Quoted(graph_.inputs[pair.input].name),
                                 " looks like state, but output ",
                                 Quoted(graph_.outputs[pair.output].name),
                                 " has another shape, so it cannot be fed back"));
      }
      return absl::OkStatus();
    }
    for (const StatePair& pair : suggestions) {
      const Port& input = graph_.inputs[pair.input];
      const Port& output = graph_.outputs[pair.output];
      if (analysis_.input_axes[pair.input] != kNoTimeAxis || !CanFeedBack(graph_, pair, trace)) {
        return Invalid("\"state\" in model.json feeds ", Quoted(output.name), ", which is ",
                       trace.values[output.value].Describe(), ", to ", Quoted(input.name),
                       ", which is ", trace.values[input.value].Describe(),
                       "; expected one type and shape, and no time axis");
      }
    }
    analysis_.state = std::move(suggestions);
    return absl::OkStatus();
  }

  absl::Status FindOutputAxes(const TimeFlow& flow, const Trace& trace) {
    for (int index = 0; index < output_count() && has_time_; ++index) {
      if (analysis_.IsStateOutput(index)) continue;
      const Port& output = graph_.outputs[index];
      const Value& value = trace.values[output.value];
      const TimeDependence& time = flow.dependence[output.value];
      int& axis = analysis_.output_axes[index];
      if (time.has_frames() && time.outer == 1) axis = time.axis;
      GRUVE_ASSIGN_OR_RETURN(const int hinted, HintedTimeAxis(hints_, output, value.rank()));
      if (hinted != kNoTimeAxis) {
        if (hinted != axis && !analysis_.one_frame && flow.obstacle.empty()) {
          return Invalid("\"time_axis\" in model.json gives ", Quoted(output.name), " axis ",
                         hinted, ", but its frames are ",
                         axis == kNoTimeAxis ? "on none" : absl::StrCat("on axis ", axis));
        }
        axis = hinted;
      } else if (!analysis_.needs_proof() && (axis == kNoTimeAxis || !flow.obstacle.empty())) {
        // An axis of size 1 is hard to follow. Assume that an output shaped like the input has time
        // on the same axis.
        const auto [input_axis, input_rank] = first_time_axis_;
        if (value.rank() == input_rank && value.size(input_axis) == 1) axis = input_axis;
      }
      if (analysis_.one_frame && axis == kNoTimeAxis) {
        analysis_.warnings.push_back(
            absl::StrCat("output ", Quoted(output.name),
                         " has no time axis, so several frames give only the last ",
                         "one's answer; for each frame's, give it a \"time_axis\" in model.json"));
      }
    }
    return absl::OkStatus();
  }

  void RecordSqueezedAxes(const TimeFlow& flow, const Trace& trace) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (node.op != "Squeeze" || node.input(1) != kNoValue || node.attributes.Has("axes") ||
          !flow.dependence[node.inputs[0]].has_frames()) {
        continue;
      }
      const Value& input = trace.values[node.inputs[0]];
      for (int axis = 0; axis < input.rank(); ++axis) {
        if (input.size(axis) == 1) analysis_.squeezed_axes[index].push_back(axis);
      }
    }
  }

  // A model with no time axis still streams if it is a cell that is called once a frame.
  std::string ObstacleWithoutTime(const Trace& trace, const TimeFlow& flow) const {
    bool has_recurrence = false;
    bool has_sequences = false;
    for (const Node& node : graph_.nodes) {
      const Recurrence* recurrence = RecurrenceOf(node);
      if (recurrence == nullptr) continue;
      has_recurrence = true;
      const Value& sequence = trace.values[node.inputs[recurrence->sequence_input]];
      for (const RecurrentState& state : recurrence->states) {
        const ValueId initial = node.input(state.initial_input);
        has_sequences |= initial != kNoValue &&
                         flow.dependence[initial].kind == TimeDependence::Kind::kFromState &&
                         sequence.size(RecurrentTimeAxis(node)) != 1;
      }
    }
    // A loop, or a layer that was unrolled, can take a whole sequence without a recurrent node.
    bool may_hide_sequences = std::ranges::any_of(graph_.nodes, IsLoop);
    for (int input = 0; input < std::ssize(graph_.inputs) && !has_recurrence; ++input) {
      const std::vector<Axis>& axes = *graph_.inputs[input].axes;
      const auto is_long = [](const Axis& axis) { return axis.size != 1; };
      may_hide_sequences |= !analysis_.IsStateInput(input) && axes.size() > 2 &&
                            std::any_of(axes.begin(), axes.end() - 1, is_long);
    }
    if (may_hide_sequences && !hints_.state) return NoTimeAxisMessage(graph_);
    const bool has_data = analysis_.state.size() < graph_.inputs.size();
    return analysis_.state.empty() || has_sequences || !has_data ? NoTimeAxisMessage(graph_) : "";
  }

  // State that is mistaken for data gives wrong answers, which the proof cannot notice.
  void RefuseUnpairedState(const Trace& trace) {
    const std::string request = AskAboutUnpairedState(graph_, analysis_, hints_, trace);
    if (request.empty()) return;
    analysis_.has_doubtful_state = true;
    // An input that caches earlier frames was already refused for its length. Replace that error
    // with the clearer request for "state".
    if (has_one_frame_input_ && has_longer_input_) analysis_.obstacle = request;
    SetObstacle(request);
  }

  const Graph& graph_;
  const ModelHints& hints_;
  PackedWeights& weights_;
  StreamAnalysis& analysis_;
  bool has_time_ = false;
  bool has_one_frame_input_ = false;
  bool has_longer_input_ = false;
  // The number of frames that the time axes declare, or Axis::kFree.
  int64_t frames_ = 1;
  // The index of the first time axis, and the rank of its input.
  std::pair<int, int> first_time_axis_;
};

}  // namespace

absl::StatusOr<Tensor> StreamAnalysis::InitialState(const Graph& graph, int input,
                                                    const Shape& shape) const {
  const Port& port = graph.inputs[input];
  GRUVE_RETURN_IF_ERROR(Dims::Packed(shape).status());
  GRUVE_ASSIGN_OR_RETURN(Tensor first, Zeros({}, port.type));
  if (const auto given = initial_state.find(input); given != initial_state.end()) {
    first = given->second;
  }
  const std::optional<Dims> repeated = first.dims().BroadcastTo(shape);
  if (!repeated) {
    return Invalid("state ", Quoted(port.name), " starts as ", first.Describe(),
                   ", but these inputs need ", ShapeToString(shape));
  }
  return first.View(*repeated);
}

bool StreamAnalysis::has_time() const {
  return std::ranges::count(input_axes, kNoTimeAxis) < std::ssize(input_axes);
}

SessionKind StreamAnalysis::kind() const {
  if (windows) return SessionKind::kWindows;
  return has_time() ? SessionKind::kFrames : SessionKind::kCalls;
}

bool StreamAnalysis::IsStateInput(int input) const {
  return std::ranges::count(state, input, &StatePair::input) > 0;
}

bool StreamAnalysis::IsStateOutput(int output) const {
  return std::ranges::count(state, output, &StatePair::output) > 0;
}

bool StreamAnalysis::IsStepOutput(int output) const {
  if (!IsStateOutput(output)) return true;
  for (int other = 0; other < std::ssize(output_axes); ++other) {
    if (!IsStateOutput(other)) return false;
  }
  return true;
}

absl::StatusOr<StreamAnalysis> AnalyzeFrameSessions(const Graph& graph, int output_count,
                                                    const ModelHints& hints,
                                                    PackedWeights& weights) {
  GRUVE_RETURN_IF_ERROR(CheckHintedNames(graph, hints));
  GRUVE_ASSIGN_OR_RETURN(const auto suggestions, SuggestStatePairs(graph, output_count, hints));
  StreamAnalysis analysis = {.input_axes = std::vector<int>(graph.inputs.size(), kNoTimeAxis),
                             .output_axes = std::vector<int>(output_count, kNoTimeAxis),
                             .obstacle = WhyNotTraceable(graph)};
  if (analysis.obstacle.empty()) {
    GRUVE_RETURN_IF_ERROR(StreamAnalyzer(graph, hints, weights, analysis).Find(suggestions));
  }
  return analysis;
}

}  // namespace gruve
