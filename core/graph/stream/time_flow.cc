#include "gruve/graph/stream/time_flow.h"

#include <algorithm>

#include "gruve/graph/operator.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

using TagKind = TimeTag::Kind;

// Returns `constant` without the repeats of a broadcast.
Tensor DistinctElements(const Value& constant) {
  Tensor tensor = constant.constant();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims().stride(axis) == 0 && tensor.size(axis) > 1) tensor = tensor.Slice(axis, 0, 1);
  }
  return tensor;
}

bool AreSameConstants(const Value& a, const Value& b) {
  const auto left = Packed(DistinctElements(a), a.type);
  const auto right = Packed(DistinctElements(b), b.type);
  return left.ok() && right.ok() && left->bytes() == right->bytes();
}

const AxisUse* FindUse(const std::vector<AxisUse>& uses, int input, int axis, int output) {
  const auto found = std::ranges::find_if(uses, [&](const AxisUse& use) {
    return use.input == input && (use.axis == axis || use.kind == AxisUse::Kind::kReshape) &&
           (use.output == output || use.output == AxisUse::kAllOutputs);
  });
  return found == uses.end() ? nullptr : &*found;
}

class TimeFollower {
 public:
  TimeFollower(const Graph& graph, const Probe& probe, bool has_state)
      : graph_(graph), probe_(probe), has_state_(has_state) {
    flow_.tags.resize(graph.constants.size());
    warped_.resize(graph.constants.size());
  }

  TimeFlow& flow() { return flow_; }

  void Visit(int index) {
    index_ = index;
    node_ = &graph_.nodes[index];
    const bool has_frames = !FindOperator(node_->op)->reads_shape_only &&
                            std::ranges::any_of(node_->inputs, [&](ValueId input) {
                              return TagOf(input).has_frames();
                            });
    for (int output = 0; output < std::ssize(node_->outputs); ++output) {
      const ValueId id = node_->outputs[output];
      if (id == kNoValue) continue;
      flow_.tags[id] = has_frames ? FollowFrames(output) : FollowWithoutFrames(id);
    }
    if (!has_frames) return;
    CheckCompanions();
    for (const ValueId id : node_->outputs) {
      if (id != kNoValue && !HasProvenShape(id)) Block("depends on the number of frames");
    }
  }

 private:
  TimeTag TagOf(ValueId id) const { return id == kNoValue ? TimeTag() : flow_.tags[id]; }
  const Value& Long(ValueId id) const { return probe_.long_trace.values[id]; }
  const Value& Short(ValueId id) const { return probe_.short_trace.values[id]; }

  void Block(const std::string& reason) {
    if (flow_.obstacle.empty()) flow_.obstacle = absl::StrCat(node_->Describe(), " ", reason);
  }

  // Returns the AxisUse from the first input that has frames to the first output, or null.
  const AxisUse* LeadingUse() const {
    for (int input = 0; input < std::ssize(node_->inputs); ++input) {
      const TimeTag tag = TagOf(node_->inputs[input]);
      if (tag.has_frames()) return FindUse(probe_.long_trace.uses[index_], input, tag.axis, 0);
    }
    return nullptr;
  }

  // For a node that reads frames, checks its other inputs and records its state.
  void CheckCompanions() {
    const AxisUse* found = LeadingUse();
    const AxisUse use = found != nullptr ? *found : AxisUse{.kind = AxisUse::Kind::kMixed};
    // For each state of the node, the input that gives its first value.
    std::vector<int> starts;
    if (const Recurrence* recurrence = RecurrenceOf(*node_)) {
      bool starts_from_state = false;
      for (const RecurrentState& state : recurrence->states) {
        if (use.kind == AxisUse::Kind::kRecurrent) starts.push_back(state.initial_input);
        starts_from_state |= TagOf(node_->input(state.initial_input)).kind == TagKind::kFromState;
      }
      const bool runs_along_time = !guessed_ && found != nullptr &&
                                   use.input == recurrence->sequence_input &&
                                   use.kind != AxisUse::Kind::kFrameWise;
      flow_.reaches_recurrence |= runs_along_time && (!has_state_ || starts_from_state);
    }
    if (use.kind == AxisUse::Kind::kConcat && use.before > 0) {
      starts.push_back(0);
      if (node_->inputs.size() != 2) Block("joins several tensors along time");
    }
    for (int input = 0; input < std::ssize(node_->inputs); ++input) {
      const TagKind kind = TagOf(node_->inputs[input]).kind;
      // Inputs that decide a shape or a slice are checked through the shape of the output.
      const bool judged_later = FindOperator(node_->op)->shape_inputs.Contains(input) ||
                                use.kind == AxisUse::Kind::kSlice;
      if (kind == TagKind::kSummary) Block("applies the end of the sequence to earlier frames");
      if (kind == TagKind::kFromState && std::ranges::count(starts, input) == 0)
        Block("applies the state to every frame");
      const bool is_warped = kind == TagKind::kFromLength && warped_[node_->inputs[input]] &&
                             !IsAnyOf({"Reshape", "Expand"});
      if (is_warped || (kind == TagKind::kFromLength && !judged_later))
        Block("depends on the number of frames");
      if (kind == TagKind::kFrames && input != use.input && use.kind == AxisUse::Kind::kConcat) {
        Block("joins sequences end to end");
        flow_.joins_sequences = true;
      }
    }
    if (use.kind == AxisUse::Kind::kWindow && use.before > 0) {
      flow_.memories.push_back({Memory::Kind::kPadding, index_, 0, use.axis, use.before, use.fill});
    }
    for (int state = 0; state < std::ssize(starts); ++state) {
      RecordState(use, state, node_->input(starts[state]));
    }
  }

  // Records whether the node's state number `state`, which starts as `initial`, is explicit or
  // implicit.
  void RecordState(const AxisUse& use, int state, ValueId initial) {
    if (TagOf(initial).kind == TagKind::kFromState) {
      flow_.explicit_starts.push_back({index_, state, initial});
      return;
    }
    if (initial != kNoValue && !Long(initial).is_constant()) {
      Block("starts from an input that no output feeds back");
    }
    flow_.memories.push_back(use.kind == AxisUse::Kind::kRecurrent
                                 ? Memory{Memory::Kind::kHiddenState, index_, state}
                                 : Memory{Memory::Kind::kPrefix, index_, 0, use.axis, use.before});
  }

  TimeTag FollowInput(int input, int output) {
    const ValueId id = node_->inputs[input];
    const TimeTag tag = TagOf(id);
    const AxisUse* use = FindUse(probe_.long_trace.uses[index_], input, tag.axis, output);
    const AxisUse* short_use = FindUse(probe_.short_trace.uses[index_], input, tag.axis, output);
    const AxisUse mixed = {.kind = AxisUse::Kind::kMixed};
    // Each length may show an obstacle that the other hides.
    if (short_use == nullptr || short_use->kind == AxisUse::Kind::kMixed) use = short_use;
    if (use == nullptr) use = short_use = &mixed;
    const TagResult result =
        ApplyAxisUse({tag, *use, *short_use, Long(id).dims, Long(node_->outputs[output]).dims,
                      probe_.long_frames, probe_.long_frames - probe_.short_frames});
    if (!result.obstacle.empty()) Block(result.obstacle);
    guessed_ |= result.guessed;
    const bool is_last_state =
        use->kind == AxisUse::Kind::kRecurrent && RecurrenceOf(*node_)->IsFinalState(output);
    return is_last_state ? TimeTag{.kind = TagKind::kSummary} : result.tag;
  }

  TimeTag FollowFrames(int output) {
    std::optional<TimeTag> agreed;
    for (int input = 0; input < std::ssize(node_->inputs); ++input) {
      if (!TagOf(node_->inputs[input]).has_frames()) continue;
      const TimeTag tag = FollowInput(input, output);
      if (agreed && *agreed != tag) {
        const bool either_fits = agreed->uniform || tag.uniform;
        if (!either_fits || agreed->kind != tag.kind || agreed->axis != tag.axis) {
          Block("mixes frames from different times");
          return {.kind = TagKind::kLost};
        }
      }
      if (!agreed || agreed->uniform) agreed = tag;
    }
    return agreed.value_or(TimeTag());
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
  bool WarpsLength(const Operator& op) const {
    const bool is_linear =
        IsAnyOf({"Add", "Cast", "Concat", "Flatten", "Gather", "Identity", "Mul", "Neg", "Reshape",
                 "Slice", "Split", "Squeeze", "Sub", "Transpose", "Unsqueeze"});
    for (size_t input = 0; input < node_->inputs.size() && !op.reads_shape_only; ++input) {
      const ValueId id = node_->inputs[input];
      if (TagOf(id).kind != TagKind::kFromLength || op.shape_inputs.Contains(input)) continue;
      if (warped_[id] || !is_linear) return true;
    }
    return false;
  }

  TimeTag FollowWithoutFrames(ValueId id) {
    const Operator& op = *FindOperator(node_->op);
    warped_[id] = WarpsLength(op);
    if (warped_[id]) return {.kind = TagKind::kFromLength};
    const Value& value = Long(id);
    TagKind kind = TagKind::kTimeless;
    for (size_t input = 0; input < node_->inputs.size() && !value.is_constant(); ++input) {
      const TagKind own = TagOf(node_->inputs[input]).kind;
      // A count of iterations or a condition changes elements, not just a shape.
      const bool only_shapes = op.shape_inputs.Contains(input) && op.plan_subgraphs == nullptr;
      if (own != TagKind::kFromLength || !only_shapes) kind = std::max(kind, own);
    }
    const bool same_elements =
        value.is_constant() ? AreSameConstants(value, Short(id))
                            : OwnOffset(probe_.long_trace, id) == OwnOffset(probe_.short_trace, id);
    if (!same_elements) return {.kind = TagKind::kFromLength};
    if (value.dims.Conforms(Short(id).dims)) return {.kind = kind};

    // A timeless value that is repeated for each frame streams like any other sequence.
    for (int axis = 0; axis < value.rank() && kind == TagKind::kTimeless; ++axis) {
      const TimeTag tag = {.kind = TagKind::kFrames,
                           .axis = axis,
                           .inner = value.size(axis) / probe_.long_frames,
                           .uniform = true};
      if (value.dims.stride(axis) == 0 && tag.inner > 0 && FitsBothLengths(id, tag)) return tag;
    }
    return {.kind = TagKind::kFromLength};
  }

  bool FitsBothLengths(ValueId id, const TimeTag& tag) const {
    const Dims& a = Short(id).dims;
    const Dims& b = Long(id).dims;
    return a.rank() == b.rank() && a.Without(tag.axis).Conforms(b.Without(tag.axis)) &&
           a.size(tag.axis) == tag.AxisSize(probe_.short_frames) &&
           b.size(tag.axis) == tag.AxisSize(probe_.long_frames);
  }

  // Guards the proof against an operator that describes itself wrongly.
  bool HasProvenShape(ValueId id) const {
    const TimeTag& tag = flow_.tags[id];
    return tag.has_frames() ? FitsBothLengths(id, tag) : Long(id).dims.Conforms(Short(id).dims);
  }

  const Graph& graph_;
  const Probe& probe_;
  const bool has_state_;
  TimeFlow flow_;
  // For each value, whether it may be a nonlinear function of the number of frames.
  std::vector<bool> warped_;
  bool guessed_ = false;
  int index_ = 0;
  const Node* node_ = nullptr;
};

const char* OutputObstacle(const TimeTag& tag, bool is_state) {
  if (tag.kind == TagKind::kFromLength) return "depends on the number of frames";
  if (is_state) return tag.has_frames() ? "is fed back, but has a frame for each frame" : nullptr;
  if (tag.kind == TagKind::kFromState) return "depends on the state that a step starts from";
  if (tag.has_frames() && tag.is_padded()) return "has more frames than the input";
  if (tag.has_frames() && tag.outer != 1) return "has time merged into another axis";
  return nullptr;
}

}  // namespace

TimeFlow FollowTime(const Graph& graph, const Probe& probe, std::span<const int> time_axes,
                    std::span<const StatePair> state, int output_count) {
  TimeFollower follower(graph, probe, !state.empty());
  TimeFlow& flow = follower.flow();
  for (size_t input = 0; input < graph.inputs.size(); ++input) {
    const ValueId id = graph.inputs[input].value;
    if (time_axes[input] == kNoTimeAxis || !probe.long_trace.values[id].is_present()) continue;
    flow.tags[id] = {.kind = TagKind::kFrames, .axis = time_axes[input]};
  }
  for (const StatePair& pair : state) {
    flow.tags[graph.inputs[pair.input].value] = {.kind = TagKind::kFromState};
  }
  for (int index = 0; index < std::ssize(graph.nodes); ++index) follower.Visit(index);

  for (int index = 0; index < output_count && flow.obstacle.empty(); ++index) {
    const Port& output = graph.outputs[index];
    const bool is_state = std::ranges::count(state, index, &StatePair::output) > 0;
    if (const char* obstacle = OutputObstacle(flow.tags[output.value], is_state)) {
      flow.obstacle = absl::StrCat("output ", Quoted(output.name), " ", obstacle);
    }
  }
  return std::move(flow);
}

}  // namespace gruve
