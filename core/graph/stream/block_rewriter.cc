#include "gruve/graph/stream/block_rewriter.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "gruve/graph/operator.h"
#include "gruve/graph/simplify.h"
#include "gruve/graph/stream/block_builder.h"
#include "gruve/graph/stream/block_windows.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

using Assumption = BlockGraph::Assumption;

constexpr char kDependsOnLength[] = "depends on the number of frames";
constexpr char kMixesFrames[] = "mixes frames from different times";
constexpr char kRunsAlongMergedAxis[] = "runs along an axis that time is merged into";

// How a value depends on time. A node without a sequence among its inputs gives the greatest role
// that they have.
enum class BlockRole : uint8_t {
  kTimeless,
  // It comes from the last frames only.
  kSummary,
  // It changes with the number of frames, as a count does.
  kFromLength,
  // It comes from a node that has an obstacle.
  kLost,
  kSequence,
};

// Each Rewrite function either adds nodes that compute the current node's outputs under their
// original ids, or returns the node's obstacle. A node with an obstacle is copied as it is. The
// obstacle counts only if the node is still needed at the end, since many feed only shapes.
class BlockRewriter {
 public:
  BlockRewriter(const WholeModel& model, BlockRewrite& result, const OtherTraces& traces)
      : model_(model),
        result_(result),
        block_(result.block),
        longer_(traces.longer),
        partial_(traces.partial),
        extra_blocks_(traces.longer_blocks - block_.reference_blocks),
        roles_(model.graph.constants.size()),
        sequences_(roles_.size()),
        builder_(block_) {
    Graph needed = model.graph;
    needed.outputs.resize(model.output_count);
    Prune(needed);
    use_counts_ = needed.UseCounts();
  }

  void Run() {
    for (size_t input = 0; input < model_.time_axes.size(); ++input) {
      const ValueId id = model_.graph.inputs[input].value;
      if (model_.time_axes[input] == kNoTimeAxis) continue;
      SetSequence(id, {.axis = model_.time_axes[input],
                       .schedule = {block_.size.frames, block_.size.phase}});
    }
    for (index_ = 0; index_ < std::ssize(model_.graph.nodes) && result_.factor == 1; ++index_) {
      node_ = model_.graph.nodes[index_];
      for (ValueId& id : node_.outputs) id = id != kNoValue && use_counts_[id] > 0 ? id : kNoValue;
      if (std::ranges::count(node_.outputs, kNoValue) == std::ssize(node_.outputs)) continue;
      if (const std::string obstacle = RewriteNode(); !obstacle.empty()) {
        obstacles_[node_.id] = absl::StrCat(node_.Describe(), " ", obstacle);
        Emit(BlockRole::kLost);
      }
    }
    if (result_.factor == 1) Finish();
  }

 private:
  Graph& graph() { return builder_.graph(); }
  const Value& Traced(ValueId id) const { return block_.reference.values[id]; }
  BlockRole RoleOf(ValueId id) const { return id == kNoValue ? BlockRole::kTimeless : roles_[id]; }
  bool IsAnyOf(std::initializer_list<std::string_view> ops) const {
    return std::ranges::count(ops, node_.op) > 0;
  }
  ValueId FirstOutput() const {
    return *std::ranges::find_if(node_.outputs, [](ValueId id) { return id != kNoValue; });
  }

  // Returns the one axis of a value that is longer in the longer trace, or nothing.
  std::optional<int> GrowingAxis(ValueId id) const {
    const Dims& dims = Traced(id).dims;
    const Dims& grown = longer_.values[id].dims;
    for (int axis = 0; axis < dims.rank() && dims.rank() == grown.rank(); ++axis) {
      if (grown.size(axis) > dims.size(axis) && dims.Without(axis).Conforms(grown.Without(axis))) {
        return axis;
      }
    }
    return std::nullopt;
  }

  bool IsFixedConstant(ValueId id) const {
    const auto is_same_in = [&](const Trace& trace) {
      const Value& other = trace.values[id];
      return other.is_constant() && Traced(id).dims.Conforms(other.dims) &&
             AreSameConstants(Traced(id), other);
    };
    return id == kNoValue || (Traced(id).is_constant() && is_same_in(longer_) &&
                              (!partial_ || is_same_in(*partial_)));
  }

  // An output of a node is never taken for a weight, whose packed form all shapes would share.
  ValueId TracedConstant(const Value& value) {
    return graph().Apply("Identity", {graph().AddConstant(value.constant())});
  }

  void SetSequence(ValueId id, BlockSequence sequence, int time_input = -1) {
    sequence.value = sequence.original = id;
    roles_[id] = BlockRole::kSequence;
    sequences_[id] = sequence;
    assumptions_[id] = {id,
                        Assumption::Kind::kSequence,
                        index_,
                        time_input,
                        sequence.axis,
                        sequence.outer,
                        sequence.schedule.per_block};
  }

  // Adds the current node, as it now stands.
  void Emit(BlockRole role) {
    for (const ValueId id : node_.outputs) {
      if (id == kNoValue || id >= std::ssize(roles_)) continue;
      roles_[id] = role;
      assumptions_[id] = {.value = id, .node = index_};
    }
    graph().nodes.push_back(node_);
  }

  // Turns the current node into another with one output.
  void Replace(std::string op, std::vector<ValueId> inputs) {
    node_ = {.op = std::move(op),
             .name = node_.name,
             .inputs = std::move(inputs),
             .outputs = {FirstOutput()},
             .id = node_.id};
  }

  // Returns whether `per_block` frames are a multiple of `divisor`, or else asks for larger blocks.
  bool Divides(int64_t divisor, int64_t per_block) {
    result_.factor = divisor / std::gcd(divisor, per_block);
    return result_.factor == 1;
  }

  std::string RewriteNode() {
    if (std::ranges::all_of(node_.outputs, [&](ValueId id) { return IsFixedConstant(id); })) {
      for (const ValueId id : node_.outputs) {
        if (id == kNoValue) continue;
        graph().AddNode({.op = "Identity",
                         .inputs = {graph().AddConstant(Traced(id).constant())},
                         .outputs = {id}});
        assumptions_[id] = {id, Assumption::Kind::kConstant, index_};
      }
      return "";
    }
    BlockRole role = BlockRole::kTimeless;
    for (const ValueId id : node_.inputs) role = std::max(role, RoleOf(id));
    if (FindOperator(node_.op)->reads_shape_only) role = BlockRole::kFromLength;
    if (role == BlockRole::kSequence) return RewriteReaderOfFrames();
    if (role == BlockRole::kFromLength && IsAnyOf({"ConstantOfShape", "Expand", "Range", "Tile"})) {
      return RewriteSourceOfFrames();
    }
    // Only a reader of frames can put a value that depends on the length to use, as a shape.
    if (role == BlockRole::kFromLength)
      late_obstacles_[node_.id] = node_.Describe() + " " + kDependsOnLength;
    Emit(role);
    return "";
  }

  // Makes an Expand, a Tile or a ConstantOfShape give the shape of `result` in a pass.
  void SetRepeatedShape(const BlockSequence& result) {
    ValueId shape = builder_.ShapeInPass(result);
    if (node_.op == "Tile")
      shape = graph().Apply("Div", {shape, graph().Apply("Shape", {node_.inputs[0]})});
    node_.inputs.back() = shape;
  }

  // Rewrites a node that repeats a value for each frame, or numbers the frames.
  std::string RewriteSourceOfFrames() {
    const ValueId id = FirstOutput();
    const std::optional<int> axis = GrowingAxis(id);
    if (!axis) return kDependsOnLength;
    const int64_t growth = longer_.values[id].size(*axis) - Traced(id).size(*axis);
    if (growth % extra_blocks_ != 0) return kDependsOnLength;
    const BlockSequence result = {.original = id,
                                  .axis = *axis,
                                  .schedule = {growth / extra_blocks_},
                                  .is_uniform = node_.op != "Range"};
    const ValueId first = node_.inputs[0];
    if (node_.op != "ConstantOfShape" && RoleOf(first) != BlockRole::kTimeless) {
      return RoleOf(first) == BlockRole::kSummary
                 ? "applies the end of the sequence to earlier frames"
                 : kDependsOnLength;
    }
    if (result.is_uniform) {
      if (Traced(id).dims.stride(*axis) != 0) return kDependsOnLength;
      SetRepeatedShape(result);
    } else {
      const ValueId step = node_.inputs[2];
      if (RoleOf(step) != BlockRole::kTimeless) return kDependsOnLength;
      const ValueId numbers =
          graph().Apply("CastLike", {builder_.FrameNumbers(result.schedule), step});
      Replace("Add", {graph().Apply("Mul", {numbers, step}), first});
    }
    Emit(BlockRole::kSequence);
    SetSequence(id, result);
    return "";
  }

  const AxisUse* UseOf(int input, int output) const {
    return FindUse(block_.reference.uses[index_], input, sequences_[node_.inputs[input]].axis,
                   output);
  }

  // A window of one frame counts too, unless what it pads or cuts may depend on the length.
  bool IsFrameWise(const AxisUse& use) const {
    if (use.kind == AxisUse::Kind::kFrameWise) return true;
    const auto is_from_length = [&](ValueId id) { return RoleOf(id) == BlockRole::kFromLength; };
    return (use.kind == AxisUse::Kind::kWindow || use.kind == AxisUse::Kind::kSlice) &&
           use.before == 0 && use.after == 0 && use.reach == 0 &&
           std::ranges::none_of(model_.graph.nodes[index_].inputs, is_from_length);
  }

  std::string RewriteReaderOfFrames() {
    // The indices of an assignment to a slice are made from the numbers of the frames.
    const bool has_traced_indices = node_.op == "ScatterND" &&
                                    RoleOf(node_.inputs[1]) != BlockRole::kTimeless &&
                                    Traced(node_.inputs[1]).is_constant();
    std::vector<int> timed;
    for (int input = 0; input < std::ssize(node_.inputs); ++input) {
      if (RoleOf(node_.inputs[input]) == BlockRole::kSequence &&
          !(has_traced_indices && input == 1))
        timed.push_back(input);
    }
    if (timed.empty()) return kMixesFrames;
    // An assignment to a range of a constant's frames only pads its updates.
    if (node_.op == "ScatterND" && timed.back() == 2 && UseOf(2, 0) != nullptr &&
        UseOf(2, 0)->kind == AxisUse::Kind::kStrided) {
      timed = {2};
    }
    const int output =
        static_cast<int>(std::ranges::find(node_.outputs, FirstOutput()) - node_.outputs.begin());
    const AxisUse* use = UseOf(timed[0], output);
    for (const int input : timed) {
      const AxisUse* own = UseOf(input, output);
      if (own == nullptr || own->kind == AxisUse::Kind::kMixed) {
        return own != nullptr && own->reason != nullptr ? own->reason : kMixesFrames;
      }
      if (own->kind == AxisUse::Kind::kConcat && timed.size() > 1)
        return "joins sequences end to end";
      if (own->kind != use->kind || own->output_axis != use->output_axis) return kMixesFrames;
    }
    if (use->kind == AxisUse::Kind::kReshape) return RewriteReshape(timed[0]);
    if (use->kind == AxisUse::Kind::kSlice && !GrowingAxis(FirstOutput()))
      return RewriteLastFrame(*use);

    BlockSequence x;
    if (std::string obstacle = AlignInputs(timed, x); !obstacle.empty()) return obstacle;
    if (IsFrameWise(*use)) {
      if (has_traced_indices && !RebuildIndices(x)) return kDependsOnLength;
      return RewriteFrameWise(x, timed[0]);
    }
    if (x.outer != 1) return kRunsAlongMergedAxis;
    if (use->kind == AxisUse::Kind::kRecurrent) return RewriteRecurrent(x, timed);
    if (timed.size() > 1) return kMixesFrames;
    return use->kind == AxisUse::Kind::kRunningSum ? RewriteRunningSum(x) : RewriteWindow(x, *use);
  }

  // Delays the node's inputs that have frames to match the latest. `x` is set to the first of them,
  // with the schedule that they now share.
  std::string AlignInputs(const std::vector<int>& timed, BlockSequence& x) {
    BlockSequence latest = sequences_[node_.inputs[timed[0]]];
    for (const int input : timed) {
      const BlockSequence& own = sequences_[node_.inputs[input]];
      if (own.is_uniform) continue;
      if (!latest.is_uniform &&
          (own.outer != latest.outer || own.schedule.per_block != latest.schedule.per_block)) {
        return kMixesFrames;
      }
      if (latest.is_uniform || own.schedule.delay > latest.schedule.delay) latest = own;
    }
    for (const int input : timed) {
      BlockSequence own = sequences_[node_.inputs[input]];
      const int64_t lack = own.is_uniform ? 0 : latest.schedule.delay - own.schedule.delay;
      if (lack > 0 && own.outer != 1)
        return "joins frames of different delays while time is merged into another axis";
      own = builder_.Delay(own, lack);
      node_.inputs[input] = own.value;
      if (input == timed[0]) x = own;
    }
    x.outer = latest.outer;
    x.schedule = latest.schedule;
    x.is_uniform = latest.is_uniform;
    return "";
  }

  // Checks the node's inputs that have no frames. Those that say how to pad, cut or resize get
  // their traced values, and the node is told to leave `axis` alone.
  std::string PrepareOtherInputs(int axis, bool is_prepared) {
    const Operator& op = *FindOperator(node_.op);
    for (size_t input = 0; input < node_.inputs.size(); ++input) {
      ValueId& id = node_.inputs[input];
      const BlockRole role = id < std::ssize(roles_) ? RoleOf(id) : BlockRole::kTimeless;
      if (role == BlockRole::kSummary) return "applies the end of the sequence to earlier frames";
      if (role != BlockRole::kFromLength) continue;
      if (!op.changes_sizes || !op.shape_inputs.Contains(input) || IsFloating(Traced(id).type))
        return kDependsOnLength;
      id = TracedConstant(Traced(id));
      is_prepared = true;
    }
    if (is_prepared) node_.prepared_axis = axis;
    return "";
  }

  std::string RewriteFrameWise(const BlockSequence& x, int time_input) {
    std::vector<std::pair<ValueId, BlockSequence>> results;
    for (int output = 0; output < std::ssize(node_.outputs); ++output) {
      if (node_.outputs[output] == kNoValue) continue;
      const AxisUse* use = FindUse(block_.reference.uses[index_], time_input, x.axis, output);
      if (use == nullptr || !IsFrameWise(*use)) return kMixesFrames;
      BlockSequence& result = results.emplace_back(node_.outputs[output], x).second;
      result.original = node_.outputs[output];
      result.axis = use->output_axis;
    }
    if (IsAnyOf({"Expand", "Tile"})) SetRepeatedShape(results[0].second);
    // Without a list of axes, a Squeeze would drop the time axis of a single frame.
    if (node_.op == "Squeeze")
      Replace("Reshape", {node_.inputs[0], builder_.ShapeInPass(results[0].second)});
    if (std::string obstacle = PrepareOtherInputs(x.axis, false); !obstacle.empty())
      return obstacle;
    Emit(BlockRole::kSequence);
    for (const auto& [id, result] : results) SetSequence(id, result, time_input);
    return "";
  }

  // Makes the indices of a ScatterND for a pass from those of the first frame.
  bool RebuildIndices(const BlockSequence& x) {
    const ValueId updates = model_.graph.nodes[index_].inputs[2];
    if (RoleOf(updates) != BlockRole::kSequence || x.outer != 1) return false;
    const Value& indices = Traced(node_.inputs[1]);
    const int along = sequences_[updates].axis;
    if (along >= indices.rank() - 1) return false;
    Shape is_time(indices.size(indices.rank() - 1), 0);
    is_time[FindUse(block_.reference.uses[index_], 2, along, 0)->output_axis] = 1;
    const ValueId places = graph().Apply(
        "Range", {builder_.Int(0), builder_.CountInPass(x.schedule.per_block), builder_.Int(1)});
    const ValueId offsets = graph().Apply(
        "Mul", {builder_.AlongTime(places, indices.rank() - along - 1), graph().AddInts(is_time)});
    const ValueId first =
        graph().Apply("CastLike", {TracedConstant(indices.Slice(along, 0, 1)), offsets});
    node_.inputs[1] = graph().Apply("Add", {first, offsets});
    return true;
  }

  // A reshape may also stack several frames into one, or split one into several.
  std::string RewriteReshape(int time_input) {
    BlockSequence x = sequences_[node_.inputs[time_input]];
    const ValueId id = FirstOutput();
    const std::optional<int> axis = GrowingAxis(id);
    const Dims& in = Traced(x.original).dims;
    const Dims& out = Traced(id).dims;
    if (!axis || in.element_count() == 0) return "splits the time axis";
    const int64_t runs = in.CountBetween(0, x.axis) * x.outer;
    const int64_t outer = runs / out.CountBetween(0, *axis);
    if (runs % out.CountBetween(0, *axis) != 0 || out.size(*axis) % outer != 0)
      return "splits the time axis";
    const int64_t from = in.CountBetween(x.axis + 1, in.rank());
    const int64_t to = out.CountBetween(*axis + 1, out.rank());
    const int64_t joined = to / std::gcd(from, to);
    if (joined > 1 && outer != 1) return "splits the time axis";
    if (!Divides(joined, x.schedule.per_block)) return "";
    const int64_t lack = CeilDivide(x.schedule.delay, joined) * joined - x.schedule.delay;
    if (lack > 0 && x.outer != 1) return "splits the time axis";
    NoteSpareFrames(lack, x.schedule);
    x = builder_.Delay(x, lack);

    const BlockSequence result = {
        .original = id,
        .axis = *axis,
        .outer = outer,
        .schedule = {x.schedule.per_block * from / to, x.schedule.delay * from / to},
        .is_uniform = x.is_uniform && from <= to};
    Replace("Reshape", {x.value, builder_.ShapeInPass(result)});
    Emit(BlockRole::kSequence);
    SetSequence(id, result);
    return "";
  }

  void NoteSpareFrames(int64_t frames, const FrameSchedule& schedule) {
    if (result_.spare_frames == 0)
      result_.spare_frames = frames * block_.size.frames / schedule.per_block;
  }

  BlockSequence Settle(const BlockSequence& x) {
    return builder_.Delay(x, builder_.DelayToSettle(x));
  }

  // Records that an output without a time axis may come from the last frame of `x`.
  void AwaitForSummary(const BlockSequence& x) {
    builder_.Await(x);
    summary_blocks_ = std::max(summary_blocks_, x.schedule.BlocksFor(1));
  }

  std::string RewriteLastFrame(const AxisUse& use) {
    BlockSequence x = sequences_[node_.inputs[0]];
    const AxisUse* later = FindUse(longer_.uses[index_], 0, x.axis, 0);
    if (later == nullptr || later->after != 0 || use.after != 0)
      return "takes a frame other than the last";
    if (use.before != Traced(x.original).size(x.axis) - 1)
      return "takes frames other than the last";
    if (x.outer != 1) return kRunsAlongMergedAxis;
    x = Settle(x);
    AwaitForSummary(x);
    const ValueId id = FirstOutput();
    node_.inputs[0] = builder_.LastFrame(x);
    if (use.output_axis < 0)
      Replace("Reshape", {node_.inputs[0], graph().AddInts(Traced(id).shape())});
    if (std::string obstacle = PrepareOtherInputs(x.axis, true); !obstacle.empty()) return obstacle;
    Emit(BlockRole::kSummary);
    assumptions_[id] = {id, Assumption::Kind::kLastFrame, index_, 0};
    return "";
  }

  std::string RewriteRecurrent(BlockSequence x, const std::vector<int>& timed) {
    const Recurrence& recurrence = *RecurrenceOf(node_);
    if (std::string obstacle = PrepareOtherInputs(x.axis, false); !obstacle.empty())
      return obstacle;
    const bool gives_final_state = std::ranges::any_of(
        recurrence.states,
        [&](const RecurrentState& state) { return node_.output(state.final_output) != kNoValue; });
    if (const int64_t lack = gives_final_state ? builder_.DelayToSettle(x) : 0; lack > 0) {
      for (const int input : timed) {
        BlockSequence own = sequences_[model_.graph.nodes[index_].inputs[input]];
        own.value = node_.inputs[input];
        own.schedule = x.schedule;
        node_.inputs[input] = builder_.Delay(own, lack).value;
      }
      x.schedule.delay += lack;
    }
    if (gives_final_state) AwaitForSummary(x);
    if (gives_final_state || x.schedule.delay > 0) {
      if (!recurrence.mask_input) return "cannot skip frames";
      SkipUnrealFrames(x, *recurrence.mask_input);
    }
    const std::vector<ValueId> wanted = node_.outputs;
    for (const RecurrentState& state : recurrence.states) CarryRecurrentState(state);
    Emit(BlockRole::kSummary);
    for (int output = 0; output < std::ssize(wanted); ++output) {
      if (wanted[output] == kNoValue || recurrence.IsFinalState(output)) continue;
      const AxisUse* use = FindUse(block_.reference.uses[index_], timed[0], x.axis, output);
      SetSequence(wanted[output], {.axis = use->output_axis, .schedule = x.schedule}, timed[0]);
    }
    return "";
  }

  void SkipUnrealFrames(const BlockSequence& x, int mask_input) {
    const ValueId is_real = builder_.AlongTime(builder_.RealFrames(x), 1 - x.axis);
    node_.inputs.resize(std::max<size_t>(node_.inputs.size(), mask_input + 1), kNoValue);
    ValueId& mask = node_.inputs[mask_input];
    const ValueId sequence = node_.inputs[RecurrenceOf(node_)->sequence_input];
    mask =
        mask != kNoValue
            ? graph().Apply("And", {mask, is_real})
            : graph().Apply("Expand",
                            {is_real, graph().Apply("Shape", {sequence}, {{"end", int64_t{2}}})});
  }

  void CarryRecurrentState(const RecurrentState& state) {
    node_.inputs.resize(std::max<size_t>(node_.inputs.size(), state.initial_input + 1), kNoValue);
    ValueId& start = node_.inputs[state.initial_input];
    // Every final state is an output of the original graph, so each has been traced.
    const ValueId final_state = model_.graph.nodes[index_].outputs[state.final_output];
    const bool is_known = start == kNoValue || Traced(start).is_constant();
    const ValueId before = builder_.AddState(
        RecurrentLayerName(model_.graph, index_).append(state.name_suffix),
        is_known && start != kNoValue
            ? Traced(start).constant()
            : builder_.Filled(0, DataType::kFloat32, Traced(final_state).shape()));
    if (is_known && start != kNoValue) baked_starts_.push_back(start);
    start = is_known ? before : graph().Apply("Where", {builder_.IsFirstPass(), start, before});
    node_.outputs[state.final_output] = final_state;
    builder_.SetNextState(before, final_state);
  }

  std::string RewriteRunningSum(BlockSequence x) {
    if (node_.input(2) != kNoValue || node_.output(1) != kNoValue) return kMixesFrames;
    if (std::string obstacle = PrepareOtherInputs(x.axis, false); !obstacle.empty())
      return obstacle;
    const ValueId id = FirstOutput();
    if (x.schedule.delay > 0) x = builder_.Mask(x, 0);
    const DataType type = IsFloating(Traced(id).type) ? DataType::kFloat64 : DataType::kInt64;
    const ValueId before =
        builder_.AddState(builder_.NumberedName("sum"),
                          builder_.Filled(0, type, Traced(id).dims.Without(x.axis).Sizes()));
    node_.inputs = {x.value, node_.inputs[1], before};
    node_.outputs = {id, graph().AddValue()};
    builder_.SetNextState(before, node_.outputs[1]);
    Emit(BlockRole::kSequence);
    SetSequence(id, {.axis = x.axis, .schedule = x.schedule}, 0);
    return "";
  }

  // Returns the one number that all the other parts of a Concat hold, if they do.
  std::optional<float> FillOfOtherParts(int time_input) {
    std::optional<float> fill;
    for (int input = 0; input < std::ssize(node_.inputs); ++input) {
      const ValueId id = node_.inputs[input];
      if (input == time_input) continue;
      if (RoleOf(id) != BlockRole::kTimeless || !Traced(id).is_constant()) return std::nullopt;
      const absl::StatusOr<Tensor> part = Packed(DistinctElements(Traced(id)), DataType::kFloat32);
      if (!part.ok()) return std::nullopt;
      for (const float number : part->values<const float>()) {
        if (number != fill.value_or(number) || !std::isfinite(number)) return std::nullopt;
        fill = number;
      }
      baked_starts_.push_back(id);
    }
    return fill.value_or(0);
  }

  std::string RewriteWindow(const BlockSequence& x, AxisUse use) {
    const ValueId id = FirstOutput();
    if (GrowingAxis(id) != use.output_axis) return kDependsOnLength;
    if (use.kind == AxisUse::Kind::kConcat) {
      const std::optional<float> fill = FillOfOtherParts(use.input);
      if (!fill) return "pads time with something other than a constant";
      use.fill = *fill;
    }
    if (use.kind == AxisUse::Kind::kStrided && !Divides(use.stride, x.schedule.per_block))
      return "";
    const BlockSequence settled = use.kind == AxisUse::Kind::kSlice ? x : Settle(x);
    const WindowInput input = PrepareWindowInput(builder_, settled, use, block_.size);
    if (use.kind == AxisUse::Kind::kStrided) NoteSpareFrames(input.spare_frames, x.schedule);
    node_.inputs[use.input] = input.value;
    if (use.kind == AxisUse::Kind::kConcat || node_.op == "ScatterND")
      Replace("Identity", {input.value});
    if (std::string obstacle = PrepareOtherInputs(x.axis, true); !obstacle.empty()) return obstacle;
    if (use.averages_real_frames) DivideByShareOfRealFrames(settled, use);
    Emit(BlockRole::kSequence);
    SetSequence(id, {.axis = use.output_axis, .schedule = input.schedule}, use.input);
    return "";
  }

  // The current node averages over padding too. The same node on ones gives the share that is real.
  void DivideByShareOfRealFrames(BlockSequence x, const AxisUse& use) {
    const auto scalar = [&](float number) {
      return graph().AddConstant(builder_.Filled(number, DataType::kFloat32, {}));
    };
    const auto add_copy = [&](ValueId input) {
      Node copy = node_;
      copy.inputs[0] = input;
      const ValueId output = copy.outputs[0] = graph().AddValue();
      graph().AddNode(std::move(copy));
      return output;
    };
    const ValueId average = add_copy(node_.inputs[0]);
    x.value = graph().Apply("Expand", {scalar(1), graph().Apply("Shape", {x.value})});
    const ValueId share = add_copy(PrepareWindowInput(builder_, x, use, block_.size).value);
    // A frame that is not real has a share of 0, and must still be finite.
    Replace("Div", {average, graph().Apply("Max", {share, scalar(1e-9F)})});
  }

  // Returns the output's obstacle, if it has one.
  std::string AddOutput(int index) {
    const ValueId id = model_.graph.outputs[index].value;
    block_.step.output_axes.push_back(kNoTimeAxis);
    BlockGraph::Output& output = block_.outputs.emplace_back();
    output.schedule.delay = summary_blocks_ - 1;
    if (roles_[id] == BlockRole::kFromLength) return kDependsOnLength;
    if (roles_[id] != BlockRole::kSequence) return "";
    if (sequences_[id].outer != 1) return "has time merged into another axis";
    const BlockSequence settled = Settle(sequences_[id]);
    graph().outputs[index].value = settled.value;
    block_.step.output_axes.back() = settled.axis;
    output = {builder_.Await(settled), settled.schedule};
    return "";
  }

  void Finish() {
    std::string of_output;
    for (int index = 0; index < model_.output_count; ++index) {
      const std::string obstacle = AddOutput(index);
      if (obstacle.empty() || !of_output.empty()) continue;
      of_output = absl::StrCat("output ", Quoted(graph().outputs[index].name), " ", obstacle);
    }
    Prune(graph());
    const auto take_first = [&](const std::map<int, std::string>& obstacles) {
      for (const Node& node : graph().nodes) {
        if (result_.obstacle.empty() && obstacles.contains(node.id))
          result_.obstacle = obstacles.at(node.id);
      }
    };
    take_first(obstacles_);
    if (result_.obstacle.empty()) result_.obstacle = of_output;
    take_first(late_obstacles_);
    if (result_.obstacle.empty()) result_.obstacle = std::string(builder_.status().message());

    std::vector<ValueId> needed = baked_starts_;
    for (const BlockGraph::Sequence& sequence : block_.sequences) needed.push_back(sequence.value);
    for (const Node& node : graph().nodes)
      needed.insert(needed.end(), node.outputs.begin(), node.outputs.end());
    for (const ValueId id : needed) {
      if (auto entry = assumptions_.extract(id)) block_.assumptions.push_back(entry.mapped());
    }
  }

  const WholeModel& model_;
  BlockRewrite& result_;
  BlockGraph& block_;
  const Trace& longer_;
  const std::optional<Trace>& partial_;
  const int64_t extra_blocks_;

  // These three are indexed by the ids of the original graph.
  std::vector<BlockRole> roles_;
  std::vector<BlockSequence> sequences_;
  std::vector<int> use_counts_;
  BlockBuilder builder_;
  std::map<ValueId, Assumption> assumptions_;
  // Constants that became a first state or a fill, so that no node reads them any more.
  std::vector<ValueId> baked_starts_;
  // By node id. The late ones are reported only if no node has a more telling obstacle.
  std::map<int, std::string> obstacles_;
  std::map<int, std::string> late_obstacles_;
  // How many blocks it takes until every summary has seen a frame.
  int64_t summary_blocks_ = 1;

  // The node that is being rewritten, and its index in the original graph.
  Node node_;
  int index_ = -1;
};

}  // namespace

BlockRewrite RewriteIntoBlocks(const WholeModel& model, BlockGraph block,
                               const OtherTraces& traces) {
  block.step = {.graph = model.graph, .input_axes = model.time_axes};
  block.step.graph.nodes.clear();
  block.step.graph.outputs.resize(model.output_count);
  BlockRewrite result = {std::move(block)};
  BlockRewriter(model, result, traces).Run();
  return result;
}

}  // namespace gruve
