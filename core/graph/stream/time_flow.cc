#include "gruve/graph/stream/time_flow.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "gruve/graph/axis_use.h"
#include "gruve/graph/operator.h"
#include "gruve/tensor/dims.h"

namespace gruve {
namespace {

using TimeKind = TimeDependence::Kind;

// How an output depends on time, and what keeps its node from streaming, if anything. The obstacle
// is worded to follow the node's name.
struct AxisUseResult {
  TimeDependence time;
  std::string obstacle;
  // Whether a single frame could have gone to any of several axes, so that one was guessed.
  bool guessed = false;
};

// `short_use` is from the short trace of a pair. The rest are from the long trace, which has
// `frames` frames, or `extra_frames` more than the short one.
struct AxisUseQuery {
  TimeDependence time;
  AxisUse use;
  AxisUse short_use;
  Dims in;
  Dims out;
  int64_t frames = 0;
  int64_t extra_frames = 0;
};

// The axis is still followed after an obstacle, so that the model can say where its time is.
AxisUseResult WithObstacle(const AxisUse& use, std::string obstacle) {
  const auto kind = use.output_axis >= 0 ? TimeKind::kFrames : TimeKind::kLost;
  return {{.kind = kind, .axis = std::max(use.output_axis, 0)}, std::move(obstacle)};
}

// Returns the axes of size 1 that have `stride` elements inside them.
Shape UnitAxesAt(const Dims& dims, int64_t stride) {
  Shape axes;
  for (int axis = 0; axis < dims.rank(); ++axis) {
    if (dims.size(axis) == 1 && dims.CountBetween(axis, dims.rank()) == stride)
      axes.push_back(axis);
  }
  return axes;
}

AxisUseResult ApplyReshape(const AxisUseQuery& query) {
  const auto& [in, out] = std::tie(query.in, query.out);
  TimeDependence time = query.time;
  const int64_t length = time.lead + query.frames + time.trail;
  const int64_t stride = time.inner * in.CountBetween(time.axis + 1, in.rank());
  if (in.element_count() == 0) return WithObstacle(query.use, "reshapes an empty tensor");

  // With one frame, time may be any of the adjacent axes of size 1. Keep its index among them.
  if (const Shape choices = UnitAxesAt(out, stride); length == 1 && !choices.empty()) {
    const Shape before = UnitAxesAt(in, stride);
    const size_t order = std::ranges::find(before, time.axis) - before.begin();
    time.axis = static_cast<int>(choices[std::min(order, choices.size() - 1)]);
    time.outer = time.inner = 1;
    return {.time = time, .guessed = choices.size() > 1};
  }
  for (int axis = 0; axis < out.rank(); ++axis) {
    const int64_t inside = out.CountBetween(axis + 1, out.rank());
    if (stride % inside != 0 || inside * out.size(axis) % (stride * length) != 0) continue;
    time.axis = axis;
    time.inner = stride / inside;
    time.outer = out.size(axis) / (time.inner * length);
    return {time};
  }
  return WithObstacle(query.use, "splits the time axis");
}

// Windows, slices and joins all add frames to the ends, or take them off.
AxisUseResult ApplyEnds(const AxisUseQuery& query, int64_t lead_change, int64_t trail_change) {
  TimeDependence time = query.time;
  time.axis = query.use.output_axis;
  if (query.use.before != query.short_use.before || query.use.after != query.short_use.after) {
    return WithObstacle(query.use, "depends on the number of frames");
  }
  if (query.use.before == 0 && query.use.after == 0 && query.use.reach == 0) return {time};
  if (time.is_merged())
    return WithObstacle(query.use, "runs along an axis that time is merged into");

  time.uniform = false;
  time.trail += trail_change;
  // Cutting real frames off the end delays the rest, which uses up lead.
  time.lead += lead_change + std::min<int64_t>(time.trail, 0);
  time.trail = std::max<int64_t>(time.trail, 0);
  if (time.lead >= 0) return {time};
  if (query.use.kind == AxisUse::Kind::kSlice) return WithObstacle(query.use, "drops frames");
  return WithObstacle(query.use, absl::StrCat("looks ", -time.lead,
                                              time.lead == -1 ? " frame" : " frames", " ahead"));
}

AxisUseResult ApplySlice(const AxisUseQuery& query) {
  const auto& [time, use] = std::tie(query.time, query.use);
  AxisUseResult shifted = WithObstacle(use, "takes a frame other than the last");
  if (use.output_axis >= 0) shifted = ApplyEnds(query, -use.before, -use.after);
  if (shifted.obstacle.empty()) return shifted;

  // A step may have just one frame, so only that one and the lead are at hand.
  const int64_t frames_back = query.in.size(time.axis) - use.before - time.trail;
  const bool from_the_end = use.after == query.short_use.after &&
                            use.before - query.short_use.before == query.extra_frames;
  if (!from_the_end || time.is_merged() || use.after < time.trail) return shifted;
  if (frames_back > time.lead + 1) return WithObstacle(use, "takes frames other than the last");
  return {{.kind = TimeKind::kSummary}};
}

AxisUseResult ApplyAxisUse(const AxisUseQuery& query) {
  const AxisUse& use = query.use;
  TimeDependence time = query.time;
  switch (use.kind) {
    case AxisUse::Kind::kFrameWise:
      time.axis = use.output_axis;
      return {time};
    case AxisUse::Kind::kReshape:
      return ApplyReshape(query);
    case AxisUse::Kind::kSlice:
      return ApplySlice(query);
    case AxisUse::Kind::kWindow:
    case AxisUse::Kind::kConcat:
      if (use.before != 0 && time.is_padded())
        return WithObstacle(use, "pads frames a second time");
      return ApplyEnds(query, use.before - use.reach, use.after);
    case AxisUse::Kind::kRecurrent:
      if (time.is_merged()) return WithObstacle(use, "runs along an axis that time is merged into");
      if (time.is_padded()) return WithObstacle(use, "runs over padding as well as frames");
      return {{.kind = TimeKind::kFrames, .axis = use.output_axis}};
    default:
      break;
  }
  return WithObstacle(use,
                      use.reason != nullptr ? use.reason : "mixes frames from different times");
}

class TimeFollower {
 public:
  TimeFollower(const Graph& graph, const TracePair& traces, bool has_state)
      : graph_(graph), traces_(traces), has_state_(has_state) {
    flow_.dependence.resize(graph.constants.size());
    is_nonlinear_.resize(graph.constants.size());
  }

  TimeFlow& flow() { return flow_; }

  void Visit(int index) {
    index_ = index;
    node_ = &graph_.nodes[index];
    const bool has_frames = !FindOperator(node_->op)->reads_shape_only &&
                            std::ranges::any_of(node_->inputs, [&](ValueId input) {
                              return TimeOf(input).has_frames();
                            });
    for (int output = 0; output < std::ssize(node_->outputs); ++output) {
      const ValueId id = node_->outputs[output];
      if (id == kNoValue) continue;
      flow_.dependence[id] = has_frames ? FollowFrames(output) : FollowWithoutFrames(id);
    }
    if (!has_frames) return;
    CheckOtherInputs();
    for (const ValueId id : node_->outputs) {
      if (id != kNoValue && !HasProvenShape(id)) SetObstacle("depends on the number of frames");
    }
  }

 private:
  TimeDependence TimeOf(ValueId id) const {
    return id == kNoValue ? TimeDependence() : flow_.dependence[id];
  }
  const Value& Long(ValueId id) const { return traces_.long_trace.values[id]; }
  const Value& Short(ValueId id) const { return traces_.short_trace.values[id]; }

  void SetObstacle(const std::string& reason) {
    if (flow_.obstacle.empty()) flow_.obstacle = absl::StrCat(node_->Describe(), " ", reason);
  }

  // Returns the AxisUse from the first input that has frames to the first output, or null.
  const AxisUse* LeadingUse() const {
    for (int input = 0; input < std::ssize(node_->inputs); ++input) {
      const TimeDependence time = TimeOf(node_->inputs[input]);
      if (time.has_frames()) return FindUse(traces_.long_trace.uses[index_], input, time.axis, 0);
    }
    return nullptr;
  }

  // For a node that reads frames, checks its other inputs and records its state.
  void CheckOtherInputs() {
    const AxisUse* found = LeadingUse();
    const AxisUse use = found != nullptr ? *found : AxisUse{.kind = AxisUse::Kind::kMixed};
    // For each state of the node, the input that gives its first value.
    std::vector<int> starts;
    if (const Recurrence* recurrence = RecurrenceOf(*node_)) {
      bool starts_from_state = false;
      for (const RecurrentState& state : recurrence->states) {
        if (use.kind == AxisUse::Kind::kRecurrent) starts.push_back(state.initial_input);
        starts_from_state |= TimeOf(node_->input(state.initial_input)).kind == TimeKind::kFromState;
      }
      const bool runs_along_time = !guessed_ && found != nullptr &&
                                   use.input == recurrence->sequence_input &&
                                   use.kind != AxisUse::Kind::kFrameWise;
      flow_.reaches_recurrence |= runs_along_time && (!has_state_ || starts_from_state);
    }
    if (use.kind == AxisUse::Kind::kConcat && use.before > 0) {
      starts.push_back(0);
      if (node_->inputs.size() != 2) SetObstacle("joins several tensors along time");
    }
    for (int input = 0; input < std::ssize(node_->inputs); ++input) {
      const TimeKind kind = TimeOf(node_->inputs[input]).kind;
      // Inputs that decide a shape or a slice are checked through the shape of the output.
      const bool checked_later = FindOperator(node_->op)->shape_inputs.Contains(input) ||
                                 use.kind == AxisUse::Kind::kSlice;
      if (kind == TimeKind::kSummary)
        SetObstacle("applies the end of the sequence to earlier frames");
      if (kind == TimeKind::kFromState && std::ranges::count(starts, input) == 0)
        SetObstacle("applies the state to every frame");
      const bool is_nonlinear = kind == TimeKind::kFromLength &&
                                is_nonlinear_[node_->inputs[input]] &&
                                !IsAnyOf({"Reshape", "Expand"});
      if (is_nonlinear || (kind == TimeKind::kFromLength && !checked_later))
        SetObstacle("depends on the number of frames");
      if (kind == TimeKind::kFrames && input != use.input && use.kind == AxisUse::Kind::kConcat) {
        SetObstacle("joins sequences end to end");
        flow_.joins_sequences = true;
      }
    }
    if (use.kind == AxisUse::Kind::kWindow && use.before > 0) {
      flow_.implicit_state.push_back(
          {ImplicitState::Kind::kPadding, index_, 0, use.axis, use.before, use.fill});
    }
    for (int state = 0; state < std::ssize(starts); ++state) {
      RecordState(use, state, node_->input(starts[state]));
    }
  }

  // Records the node's state number `state`, which starts as `initial`, as explicit or implicit.
  void RecordState(const AxisUse& use, int state, ValueId initial) {
    if (TimeOf(initial).kind == TimeKind::kFromState) {
      flow_.explicit_starts.push_back({index_, state, initial});
      return;
    }
    if (initial != kNoValue && !Long(initial).is_constant()) {
      SetObstacle("starts from an input that no output feeds back");
    }
    flow_.implicit_state.push_back(
        use.kind == AxisUse::Kind::kRecurrent
            ? ImplicitState{ImplicitState::Kind::kRecurrent, index_, state}
            : ImplicitState{ImplicitState::Kind::kPrefix, index_, 0, use.axis, use.before});
  }

  TimeDependence FollowInput(int input, int output) {
    const ValueId id = node_->inputs[input];
    const TimeDependence time = TimeOf(id);
    const AxisUse* use = FindUse(traces_.long_trace.uses[index_], input, time.axis, output);
    const AxisUse* short_use = FindUse(traces_.short_trace.uses[index_], input, time.axis, output);
    const AxisUse mixed = {.kind = AxisUse::Kind::kMixed};
    // Each length may show an obstacle that the other hides.
    if (short_use == nullptr || short_use->kind == AxisUse::Kind::kMixed) use = short_use;
    if (use == nullptr) use = short_use = &mixed;
    const AxisUseResult result =
        ApplyAxisUse({time, *use, *short_use, Long(id).dims, Long(node_->outputs[output]).dims,
                      traces_.long_frames, traces_.long_frames - traces_.short_frames});
    if (!result.obstacle.empty()) SetObstacle(result.obstacle);
    guessed_ |= result.guessed;
    const bool is_last_state =
        use->kind == AxisUse::Kind::kRecurrent && RecurrenceOf(*node_)->IsFinalState(output);
    return is_last_state ? TimeDependence{.kind = TimeKind::kSummary} : result.time;
  }

  TimeDependence FollowFrames(int output) {
    std::optional<TimeDependence> agreed;
    for (int input = 0; input < std::ssize(node_->inputs); ++input) {
      if (!TimeOf(node_->inputs[input]).has_frames()) continue;
      const TimeDependence time = FollowInput(input, output);
      if (agreed && *agreed != time) {
        const bool either_fits = agreed->uniform || time.uniform;
        if (!either_fits || agreed->kind != time.kind || agreed->axis != time.axis) {
          SetObstacle("mixes frames from different times");
          return {.kind = TimeKind::kLost};
        }
      }
      if (!agreed || agreed->uniform) agreed = time;
    }
    return agreed.value_or(TimeDependence());
  }

  // Returns the offset that this node adds to a view. Its input's offset has been checked already.
  int64_t OwnOffset(const Trace& trace, ValueId id) const {
    const Value& value = trace.values[id];
    const ValueId input = node_->input(0);
    const bool is_view = input != kNoValue && trace.values[input].buffer == value.buffer;
    return value.offset - (is_view ? trace.values[input].offset : 0);
  }

  bool IsAnyOf(std::initializer_list<std::string_view> ops) const {
    return std::ranges::count(ops, node_->op) > 0;
  }

  // Two lengths prove only what is linear in the length. min(T, 16000) or T % 2 can look constant.
  bool IsNonlinearInLength(const Operator& op) const {
    const bool is_linear =
        IsAnyOf({"Add", "Cast", "Concat", "Flatten", "Gather", "Identity", "Mul", "Neg", "Reshape",
                 "Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze"});
    for (size_t input = 0; input < node_->inputs.size() && !op.reads_shape_only; ++input) {
      const ValueId id = node_->inputs[input];
      if (TimeOf(id).kind != TimeKind::kFromLength || op.shape_inputs.Contains(input)) continue;
      if (is_nonlinear_[id] || !is_linear) return true;
    }
    return false;
  }

  TimeDependence FollowWithoutFrames(ValueId id) {
    const Operator& op = *FindOperator(node_->op);
    is_nonlinear_[id] = IsNonlinearInLength(op);
    if (is_nonlinear_[id]) return {.kind = TimeKind::kFromLength};
    const Value& value = Long(id);
    TimeKind kind = TimeKind::kTimeless;
    for (size_t input = 0; input < node_->inputs.size() && !value.is_constant(); ++input) {
      const TimeKind own = TimeOf(node_->inputs[input]).kind;
      // A count of iterations or a condition changes elements, not just a shape.
      const bool only_shapes = op.shape_inputs.Contains(input) && op.plan_subgraphs == nullptr;
      if (own != TimeKind::kFromLength || !only_shapes) kind = std::max(kind, own);
    }
    const bool same_elements = value.is_constant() ? AreSameConstants(value, Short(id))
                                                   : OwnOffset(traces_.long_trace, id) ==
                                                         OwnOffset(traces_.short_trace, id);
    if (!same_elements) return {.kind = TimeKind::kFromLength};
    if (value.dims.Conforms(Short(id).dims)) return {.kind = kind};

    // A timeless value that is repeated for each frame streams like any other sequence.
    for (int axis = 0; axis < value.rank() && kind == TimeKind::kTimeless; ++axis) {
      const TimeDependence time = {.kind = TimeKind::kFrames,
                                   .axis = axis,
                                   .inner = value.size(axis) / traces_.long_frames,
                                   .uniform = true};
      if (value.dims.stride(axis) == 0 && time.inner > 0 && FitsBothLengths(id, time)) return time;
    }
    return {.kind = TimeKind::kFromLength};
  }

  bool FitsBothLengths(ValueId id, const TimeDependence& time) const {
    const Dims& a = Short(id).dims;
    const Dims& b = Long(id).dims;
    return a.rank() == b.rank() && a.Without(time.axis).Conforms(b.Without(time.axis)) &&
           a.size(time.axis) == time.AxisSize(traces_.short_frames) &&
           b.size(time.axis) == time.AxisSize(traces_.long_frames);
  }

  // Guards the proof against an operator that describes itself wrongly.
  bool HasProvenShape(ValueId id) const {
    const TimeDependence& time = flow_.dependence[id];
    return time.has_frames() ? FitsBothLengths(id, time) : Long(id).dims.Conforms(Short(id).dims);
  }

  const Graph& graph_;
  const TracePair& traces_;
  const bool has_state_;
  TimeFlow flow_;
  // For each value, whether it may be a nonlinear function of the number of frames.
  std::vector<bool> is_nonlinear_;
  bool guessed_ = false;
  int index_ = 0;
  const Node* node_ = nullptr;
};

const char* OutputObstacle(const TimeDependence& time, bool is_state) {
  if (time.kind == TimeKind::kFromLength) return "depends on the number of frames";
  if (is_state) return time.has_frames() ? "is fed back, but has a frame for each frame" : nullptr;
  if (time.kind == TimeKind::kFromState) return "depends on the state that a step starts from";
  if (time.has_frames() && time.is_padded()) return "has more frames than the input";
  if (time.has_frames() && time.outer != 1) return "has time merged into another axis";
  return nullptr;
}

}  // namespace

TimeFlow FollowTime(const Graph& graph, const TracePair& traces, std::span<const int> time_axes,
                    std::span<const StatePair> state, int output_count) {
  TimeFollower follower(graph, traces, !state.empty());
  TimeFlow& flow = follower.flow();
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const ValueId id = graph.inputs[input].value;
    if (time_axes[input] == kNoTimeAxis || !traces.long_trace.values[id].is_present()) continue;
    flow.dependence[id] = {.kind = TimeKind::kFrames, .axis = time_axes[input]};
  }
  for (const StatePair& pair : state) {
    flow.dependence[graph.inputs[pair.input].value] = {.kind = TimeKind::kFromState};
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) follower.Visit(index);

  for (int index = 0; index < output_count && flow.obstacle.empty(); ++index) {
    const Port& output = graph.outputs[index];
    const bool is_state = std::ranges::count(state, index, &StatePair::output) > 0;
    if (const char* obstacle = OutputObstacle(flow.dependence[output.value], is_state)) {
      flow.obstacle = absl::StrCat("output ", Quoted(output.name), " ", obstacle);
    }
  }
  return std::move(flow);
}

}  // namespace gruve
