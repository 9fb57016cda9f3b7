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

int CarriedCount(const Node& loop) {
  return static_cast<int>(std::ssize(loop.inputs) - 2 - loop.attributes.Int("captured", 0));
}

bool IsInvariant(const PatternMatcher& body, int carried, int input) {
  const Graph& graph = body.graph();
  return input >= 2 + carried ||
         (input >= 2 && body.Source(graph.outputs[input - 1].value) == graph.inputs[input].value);
}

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

}  // namespace

std::optional<Graph> LoopBody::Specialize(const Graph& graph, const Node& loop) {
  const auto* given = loop.attributes.Get<std::shared_ptr<const Graph>>("body");
  const int64_t captured = loop.attributes.Int("captured", 0);
  if (given == nullptr || *given == nullptr || captured < 0 ||
      captured > std::ssize(loop.inputs) - 2 || CarriedCount(loop) > std::ssize(loop.outputs) ||
      (*given)->inputs.size() != loop.inputs.size() ||
      (*given)->outputs.size() != loop.outputs.size() + 1) {
    return std::nullopt;
  }
  Graph body = **given;
  const PatternMatcher pattern(**given);
  for (int input = 2; input < std::ssize(loop.inputs); ++input) {
    const Tensor* constant = graph.ConstantOf(loop.inputs[input]);
    if (constant != nullptr && IsInvariant(pattern, CarriedCount(loop), input)) {
      body.constants[body.inputs[input].value] = *constant;
    }
  }
  if (!FoldConstants(body).ok()) return std::nullopt;
  return body;
}

LoopBody::LoopBody(const PatternMatcher& outside, const Node& loop, const Graph& specialized)
    : outside_(outside), loop_(loop), inside_(specialized), carried_(CarriedCount(loop)) {}

ValueId LoopBody::OuterValue(ValueId value) const {
  const std::vector<Port>& inputs = inside_.graph().inputs;
  const auto input = static_cast<int>(
      std::ranges::find(inputs, inside_.Source(value), &Port::value) - inputs.begin());
  return input < std::ssize(inputs) && IsInvariant(inside_, carried_, input) ? loop_.inputs[input]
                                                                             : kNoValue;
}

bool LoopBody::IsIterationNumber(ValueId value) const {
  value = SkipCasts(inside_, value);
  for (int index = 0; index < carried_; ++index) {
    if (value != Carried(index)) continue;
    const auto next = inside_.MatchWithScalar(Result(index), "Add");
    if (!next || *next != std::pair(value, 1.0)) return false;
    const std::vector<ValueId>& operands = inside_.Producer(Result(index))->inputs;
    return outside_.Scalar(loop_.inputs[2 + index], 0) == 0.0 &&
           (inside_.Scalar(operands[0], 0) || inside_.Scalar(operands[1], 0));
  }
  return value == inside_.graph().inputs[0].value;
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
  const Node* shape = outside_.Producer(SkipCasts(outside_, pick->input(0)), "Shape");
  if (shape == nullptr || !shape->attributes.entries().empty()) return std::nullopt;
  for (int64_t axis = 0; axis < Dims::kMaxRank; ++axis) {
    const bool gathered =
        pick->op == "Gather" && outside_.Scalar(pick->inputs[1]) == static_cast<double>(axis);
    const bool sliced = pick->op == "Slice" &&
                        outside_.IntList(*pick, "starts", 1) == Shape{axis} &&
                        outside_.IntList(*pick, "ends", 2) == Shape{axis + 1} &&
                        outside_.IntList(*pick, "steps", 4, Shape{1}) == Shape{1};
    if (gathered || sliced) return AxisLength(shape->inputs[0], axis);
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
    return inside_.Source(condition) == inside_.graph().inputs[1].value ||
           inside_.Scalar(condition) == 1.0;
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
         ContinuesFor(inside_.graph().outputs[0].value, length, kConditionDepth, stops) && stops;
}

// Returns the loop's count or, failing that, the bound in its condition.
std::optional<LoopBody::Length> LoopBody::FirstLimit() const {
  if (const std::optional<Length> count = LengthOf(loop_.inputs[0])) return count;
  const Node* less = inside_.Producer(inside_.graph().outputs[0].value, "Less");
  return less != nullptr ? LimitOf(less->inputs[1]) : std::nullopt;
}

ValueId LoopBody::IndexedBy(ValueId frame) const {
  const Node* gather = inside_.Producer(frame, "Gather");
  if (gather == nullptr || gather->attributes.Int("axis", 0) != 0 ||
      !IsIterationNumber(gather->inputs[1])) {
    return kNoValue;
  }
  return OuterValue(gather->inputs[0]);
}

std::optional<LoopBody::Sequence> LoopBody::SequenceOf(ValueId frame) const {
  const ValueId sequence = IndexedBy(frame);
  if (sequence == kNoValue) return std::nullopt;
  if (RunsFor(AxisLength(sequence, 0))) return Sequence{sequence};
  const std::optional<Length> limit = FirstLimit();
  if (limit && limit->first == kNoValue && RunsFor(*limit))
    return Sequence{sequence, limit->second};
  return std::nullopt;
}

}  // namespace gruve
