#include "gruve/graph/loop/loop_body.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gruve/graph/ops/onnx_type.h"
#include "gruve/graph/simplify.h"

namespace gruve {
namespace {

// Conditions are conjunctions of at most this depth.
constexpr int kConditionDepth = 3;

// Looks through casts that keep a count of frames as it is.
ValueId SkipCasts(const PatternMatcher& pattern, ValueId value) {
  for (int depth = 0; depth < PatternMatcher::kMaxDepth; ++depth) {
    const Node* cast = pattern.Producer(value, "Cast");
    const int64_t to = cast != nullptr ? cast->attributes.Int("to", 0) : 0;
    if (to != TypeToOnnx(DataType::kInt32) && to != TypeToOnnx(DataType::kInt64) &&
        to != TypeToOnnx(DataType::kFloat32)) {
      break;
    }
    value = cast->inputs[0];
  }
  return pattern.Source(value);
}

std::optional<std::pair<ValueId, int64_t>> ConstantCount(const PatternMatcher& pattern,
                                                         ValueId value) {
  constexpr double kMaxFixedFrames = 1 << 24;
  const double number = pattern.Scalar(value).value_or(0);
  if (number < 1 || number > kMaxFixedFrames || number != std::floor(number)) return std::nullopt;
  return std::pair(kNoValue, static_cast<int64_t>(number));
}

// Returns the value whose shape `sizes` is, or kNoValue.
ValueId ShapeSource(const PatternMatcher& pattern, ValueId sizes) {
  const Node* shape = pattern.Producer(SkipCasts(pattern, sizes), "Shape");
  if (shape == nullptr || shape->attributes.Int("start", 0) != 0 || shape->attributes.Has("end")) {
    return kNoValue;
  }
  return pattern.Source(shape->inputs[0]);
}

// Returns x if `value` is one number repeated to the shape of x, as ones_like(x) is, or kNoValue.
ValueId FilledLike(const PatternMatcher& pattern, ValueId value) {
  if (const Node* fill = pattern.Producer(value, "ConstantOfShape")) {
    return ShapeSource(pattern, fill->inputs[0]);
  }
  const Node* expand = pattern.Producer(value, "Expand");
  return expand != nullptr && pattern.Scalar(expand->inputs[0])
             ? ShapeSource(pattern, expand->inputs[1])
             : kNoValue;
}

}  // namespace

std::optional<LoopBody::Ports> LoopBody::ReadPorts(const Node& loop, const Graph& body) {
  const bool is_scan = loop.op == "Scan";
  const int first_carried = is_scan ? 0 : 2;
  const int first_result = is_scan ? 0 : 1;
  const int64_t count = std::ssize(loop.inputs) - first_carried;
  const int64_t captured = loop.attributes.Int("captured", 0);
  const int64_t scanned = loop.attributes.Int("num_scan_inputs", 0);
  // Before opset 9, a Scan had a batch axis of its own.
  if (captured < 0 || captured > count || scanned > count - captured ||
      (is_scan && (scanned < 1 || loop.opset < 9)) ||
      count - captured - scanned > std::ssize(loop.outputs) ||
      body.inputs.size() != loop.inputs.size() ||
      body.outputs.size() != loop.outputs.size() + first_result) {
    return std::nullopt;
  }
  return Ports{first_carried, static_cast<int>(count - captured - scanned),
               static_cast<int>(scanned), first_result};
}

bool LoopBody::IsInvariant(const PatternMatcher& body, const Ports& ports, int input) {
  const Graph& graph = body.graph();
  const int index = input - ports.first_carried;
  return index >= ports.carried + ports.scanned ||
         (index >= 0 && index < ports.carried &&
          body.Source(graph.outputs[ports.first_result + index].value) ==
              graph.inputs[input].value);
}

std::unique_ptr<const LoopBody> LoopBody::Make(const PatternMatcher& outside, const Node& loop) {
  const auto* given = loop.attributes.Get<std::shared_ptr<const Graph>>("body");
  if (given == nullptr || *given == nullptr) return nullptr;
  const std::optional<Ports> ports = ReadPorts(loop, **given);
  if (!ports) return nullptr;
  Graph body = **given;
  const PatternMatcher pattern(**given);
  for (int input = 0; input < std::ssize(loop.inputs); ++input) {
    const Tensor* constant = outside.graph().ConstantOf(loop.inputs[input]);
    if (constant != nullptr && IsInvariant(pattern, *ports, input)) {
      body.constants[body.inputs[input].value] = *constant;
    }
  }
  if (!FoldConstants(body).ok()) return nullptr;
  return std::unique_ptr<const LoopBody>(new LoopBody(outside, loop, *ports, std::move(body)));
}

LoopBody::LoopBody(const PatternMatcher& outside, const Node& loop, const Ports& ports, Graph body)
    : outside_(outside), loop_(loop), ports_(ports), body_(std::move(body)), inside_(body_) {
  for (Node& node : body_.nodes) ReplaceIfIdentity(node);
}

// Returns the index of the body's input that `value` is, or the number of inputs.
int LoopBody::InputIndex(ValueId value) const {
  return static_cast<int>(std::ranges::find(body_.inputs, inside_.Source(value), &Port::value) -
                          body_.inputs.begin());
}

ValueId LoopBody::OuterValue(ValueId value) const {
  const int input = InputIndex(value);
  return input < std::ssize(body_.inputs) && IsInvariant(inside_, ports_, input)
             ? loop_.inputs[input]
             : kNoValue;
}

// Turns `node` into an Identity if its output equals one of its inputs. Dropout leaves such nodes
// behind, even in a model that is exported for inference.
void LoopBody::ReplaceIfIdentity(Node& node) {
  const auto keep_only = [&](ValueId input) {
    node.op = "Identity";
    node.inputs = {input};
    node.attributes = {};
  };
  if (node.op == "Dropout" && node.output(1) == kNoValue &&
      (node.input(2) == kNoValue || inside_.Scalar(node.inputs[2]) == 0.0)) {
    return keep_only(node.inputs[0]);
  }
  if ((node.op == "Reshape" || node.op == "Expand") &&
      ShapeSource(inside_, node.inputs[1]) == inside_.Source(node.inputs[0])) {
    return keep_only(node.inputs[0]);
  }
  const bool commutes = node.op == "Mul" || node.op == "Add";
  if (!commutes && node.op != "Div" && node.op != "Sub") return;
  const double neutral = node.op == "Mul" || node.op == "Div" ? 1 : 0;
  for (int side = 0; side < (commutes ? 2 : 1); ++side) {
    if (TryDropNeutralOperand(inside_.Source(node.inputs[side]), node.inputs[1 - side], neutral)) {
      return keep_only(node.inputs[side]);
    }
  }
}

// Returns whether `neutral` can be dropped from its node, because every element of it is `number`.
// If it might broadcast `operand` to a larger shape, that is recorded in broadcasts().
bool LoopBody::TryDropNeutralOperand(ValueId operand, ValueId neutral, double number) {
  const bool is_filled = IsFilledWith(inside_, neutral, number);
  if (is_filled && (inside_.Scalar(neutral, 0) || FilledLike(inside_, neutral) == operand)) {
    return true;
  }
  const std::optional<Sequence> sequence = IndexedBy(operand);
  const int index = InputIndex(operand) - ports_.first_carried;
  if (!sequence && (index < 0 || index >= ports_.carried)) return false;

  if (const Tensor* constant = body_.ConstantOf(inside_.Source(neutral))) {
    if (!is_filled || constant->rank() > 2) return false;
    broadcasts_.emplace_back(operand, Broadcast{.shape = constant->shape()});
    return true;
  }
  const ValueId outer = OuterValue(neutral);
  if (!IsFilledWith(outside_, outer, number)) return false;
  if (!sequence || !IsShapedLikeFrameOf(outer, *sequence)) {
    broadcasts_.emplace_back(operand, Broadcast{.outer = outer});
  }
  return true;
}

// Returns whether `outer` is a fill with the shape of one frame of `sequence`. Keras 2 takes that
// shape from the first frame, and a graph that still read the first frame would not stream.
bool LoopBody::IsShapedLikeFrameOf(ValueId outer, const Sequence& sequence) const {
  const Node* pick = outside_.Producer(FilledLike(outside_, outer));
  if (pick == nullptr) return false;
  const Length time = AxisLength(sequence.value, sequence.order.batch_major ? 1 : 0);
  if (pick->op == "Gather") {
    return outside_.Scalar(pick->inputs[1], 0) &&
           AxisLength(pick->inputs[0], pick->attributes.Int("axis", 0)) == time;
  }
  const Node* slice = outside_.Producer(pick->input(0), "Slice");
  if (pick->op != "Squeeze" || slice == nullptr) return false;
  const std::optional<Shape> axes = outside_.IntList(*pick, "axes", 1);
  return axes && axes->size() == 1 && AxisLength(slice->inputs[0], axes->front()) == time;
}

bool LoopBody::IsIterationNumber(ValueId value) const {
  value = SkipCasts(inside_, value);
  for (int index = 0; index < ports_.carried; ++index) {
    if (value != Carried(index)) continue;
    const auto next = inside_.MatchWithScalar(Result(index), "Add");
    if (!next || *next != std::pair(value, 1.0)) return false;
    const std::vector<ValueId>& operands = inside_.Producer(Result(index))->inputs;
    return outside_.Scalar(Initial(index), 0) == 0.0 &&
           (inside_.Scalar(operands[0], 0) || inside_.Scalar(operands[1], 0));
  }
  return value == body_.inputs[0].value;
}

LoopBody::Length LoopBody::AxisLength(ValueId outer, int64_t axis) const {
  for (int depth = 0; depth < PatternMatcher::kMaxDepth; ++depth) {
    const Node* node = outside_.Producer(outer);
    if (node == nullptr) break;
    const Shape order = node->attributes.Ints("perm");
    if (node->op == "Transpose" && axis >= 0 && axis < std::ssize(order)) {
      axis = order[axis];
    } else if (node->op != "ReverseSequence") {
      break;
    }
    outer = node->inputs[0];
  }
  return {outside_.Source(outer), axis};
}

std::optional<LoopBody::Length> LoopBody::LengthOf(ValueId outer) const {
  outer = SkipCasts(outside_, outer);
  if (const Node* squeeze = outside_.Producer(outer, "Squeeze")) {
    outer = SkipCasts(outside_, squeeze->inputs[0]);
  }
  const Node* pick = outside_.Producer(outer);
  if (pick == nullptr) return ConstantCount(outside_, outer);
  const ValueId measured = ShapeSource(outside_, pick->input(0));
  if (measured == kNoValue) return std::nullopt;
  for (int64_t axis = 0; axis < Dims::kMaxRank; ++axis) {
    const bool gathered =
        pick->op == "Gather" && outside_.Scalar(pick->inputs[1]) == static_cast<double>(axis);
    const bool sliced = pick->op == "Slice" &&
                        outside_.IntList(*pick, "starts", 1) == Shape{axis} &&
                        outside_.IntList(*pick, "ends", 2) == Shape{axis + 1} &&
                        outside_.IntList(*pick, "steps", 4, Shape{1}) == Shape{1};
    if (gathered || sliced) return AxisLength(measured, axis);
  }
  return std::nullopt;
}

std::optional<LoopBody::Length> LoopBody::LimitOf(ValueId value) const {
  value = SkipCasts(inside_, value);
  const std::optional<Length> count = ConstantCount(inside_, value);
  return count ? count : LengthOf(OuterValue(value));
}

// Returns whether an outer condition holds whenever `length` is not 0.
// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
bool LoopBody::HoldsAtStart(ValueId condition, const Length& length, int depth) const {
  if (const Node* both = outside_.Producer(condition, "And")) {
    return depth > 0 && HoldsAtStart(both->inputs[0], length, depth - 1) &&
           HoldsAtStart(both->inputs[1], length, depth - 1);
  }
  if (const Node* less = outside_.Producer(condition, "Less")) {
    return outside_.Scalar(less->inputs[0]) == 0.0 && LengthOf(less->inputs[1]) == length;
  }
  return outside_.Scalar(condition) == 1.0;
}

// Returns whether a condition of the body holds until `length` iterations are done. Sets `stops` if
// it becomes false then.
// NOLINTNEXTLINE(misc-no-recursion): `depth` bounds it.
bool LoopBody::ContinuesFor(ValueId condition, const Length& length, int depth, bool& stops) const {
  if (const Node* both = inside_.Producer(condition, "And")) {
    return depth > 0 && ContinuesFor(both->inputs[0], length, depth - 1, stops) &&
           ContinuesFor(both->inputs[1], length, depth - 1, stops);
  }
  const Node* less = inside_.Producer(condition, "Less");
  if (less == nullptr) {
    return inside_.Source(condition) == body_.inputs[1].value || inside_.Scalar(condition) == 1.0;
  }
  if (LimitOf(less->inputs[1]) != length) return false;
  const auto next = inside_.MatchWithScalar(SkipCasts(inside_, less->inputs[0]), "Add");
  if (!next) return IsIterationNumber(less->inputs[0]);
  stops = true;
  return next->second == 1 && IsIterationNumber(next->first);
}

bool LoopBody::RunsFor(const Length& length) const {
  const ValueId count = loop_.inputs[0];
  bool stops = LengthOf(count) == length;
  const bool endless =
      count == kNoValue || outside_.Scalar(count) >= double{std::numeric_limits<int32_t>::max()};
  return (stops || endless) && HoldsAtStart(loop_.inputs[1], length, kConditionDepth) &&
         ContinuesFor(body_.outputs[0].value, length, kConditionDepth, stops) && stops;
}

// Returns the loop's count or, failing that, the bound in its condition.
std::optional<LoopBody::Length> LoopBody::FirstLimit() const {
  if (const std::optional<Length> count = LengthOf(loop_.inputs[0])) return count;
  ValueId condition = body_.outputs[0].value;
  for (int depth = 0; depth < kConditionDepth; ++depth) {
    if (const Node* both = inside_.Producer(condition, "And")) condition = both->inputs[0];
  }
  const Node* less = inside_.Producer(condition, "Less");
  return less != nullptr ? LimitOf(less->inputs[1]) : std::nullopt;
}

// Reads entry `index` of two of a Scan's attributes, which must have `count` entries. `rank` is
// that of the sequence that the entry describes.
std::optional<LoopBody::Order> LoopBody::ScanOrder(const char* axes, const char* directions,
                                                   int index, int count, int rank) const {
  const Shape all_axes = loop_.attributes.Ints(axes, Shape(count, 0));
  const Shape all_directions = loop_.attributes.Ints(directions, Shape(count, 0));
  if (std::ssize(all_axes) != count || std::ssize(all_directions) != count) return std::nullopt;
  const int64_t axis = all_axes[index] < 0 ? all_axes[index] + rank : all_axes[index];
  if (axis != 0 && axis != 1) return std::nullopt;
  return Order{axis == 1, all_directions[index] != 0};
}

std::optional<LoopBody::Order> LoopBody::OrderOfOutput(int output, int rank) const {
  return ScanOrder("scan_output_axes", "scan_output_directions", output - ports_.carried,
                   static_cast<int>(loop_.outputs.size()) - ports_.carried, rank);
}

std::optional<LoopBody::Sequence> LoopBody::IndexedBy(ValueId frame) const {
  if (is_scan()) {
    const int index = InputIndex(frame) - ports_.carried;
    if (index < 0 || index >= ports_.scanned) return std::nullopt;
    const auto order =
        ScanOrder("scan_input_axes", "scan_input_directions", index, ports_.scanned, /*rank=*/3);
    const ValueId outer = loop_.inputs[ports_.carried + index];
    return order && outer != kNoValue ? std::optional(Sequence{outer, *order}) : std::nullopt;
  }
  // A loop of TensorFlow 1 becomes squeeze(x[unsqueeze(i)]).
  const auto skip = [&](ValueId value, std::string_view op) {
    const Node* node = inside_.Producer(value, op);
    const bool fits = node != nullptr && inside_.IntList(*node, "axes", 1) == Shape{0};
    return fits ? node->inputs[0] : kNoValue;
  };
  const ValueId listed = skip(frame, "Squeeze");
  const Node* gather = inside_.Producer(listed != kNoValue ? listed : frame, "Gather");
  if (gather == nullptr || gather->attributes.Int("axis", 0) != 0) return std::nullopt;
  const ValueId index = listed != kNoValue
                            ? skip(SkipCasts(inside_, gather->inputs[1]), "Unsqueeze")
                            : gather->inputs[1];
  const ValueId outer = OuterValue(gather->inputs[0]);
  if (!IsIterationNumber(index) || outer == kNoValue) return std::nullopt;
  return Sequence{outer};
}

std::optional<LoopBody::Sequence> LoopBody::SequenceOf(ValueId frame) const {
  std::optional<Sequence> sequence = IndexedBy(frame);
  if (!sequence || is_scan() || RunsFor(AxisLength(sequence->value, 0))) return sequence;
  const std::optional<Length> limit = FirstLimit();
  if (!limit || limit->first != kNoValue || !RunsFor(*limit)) return std::nullopt;
  sequence->frames = limit->second;
  return sequence;
}

}  // namespace gruve
