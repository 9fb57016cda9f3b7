#include "gruve/graph/loop/loop_outputs.h"

#include <algorithm>

namespace gruve {
namespace {

// Returns the node that computes `value` if it is a Reshape, Squeeze or Unsqueeze, or else null.
const Node* ReshapingOf(const PatternMatcher& pattern, ValueId value) {
  const Node* node = pattern.Producer(value);
  return node != nullptr &&
                 (node->op == "Reshape" || node->op == "Squeeze" || node->op == "Unsqueeze")
             ? node
             : nullptr;
}

// Adds the effect of `node` to `output`, and returns whether it could.
bool ApplyReshaping(const PatternMatcher& pattern, const Node& node, LoopOutput& output) {
  if (node.op == "Reshape") {
    output.shape = pattern.IntList(node, "shape", 1);
    output.gains_axis = false;
    return output.shape && !output.shape->empty() && std::ranges::count(*output.shape, 0) == 0;
  }
  if (pattern.IntList(node, "axes", 1) != Shape{0}) return false;
  const bool adds = node.op == "Unsqueeze";
  if (!output.shape) return std::exchange(output.gains_axis, adds) != adds;
  if (adds || output.shape->size() < 2 || output.shape->front() != 1) return false;
  output.shape->erase(output.shape->begin());
  return true;
}

// TensorFlow Lite reshapes the state on its way out of the loop. Returns the value before that, and
// records the change in `output`. Returns kNoValue for a change that is not understood.
ValueId SkipReshaping(const PatternMatcher& pattern, ValueId value, LoopOutput& output) {
  std::vector<const Node*> nodes;
  while (const Node* node = ReshapingOf(pattern, value)) {
    if (nodes.size() == PatternMatcher::kMaxDepth) return kNoValue;
    nodes.push_back(node);
    value = node->inputs[0];
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (!ApplyReshaping(pattern, **node, output)) return kNoValue;
  }
  return pattern.Source(value);
}

// If only the last output is wanted, TensorFlow Lite keeps it in a list of one, which becomes
// concat(list[:0], item, list[1:]). Returns the item, or kNoValue.
ValueId MatchListOfOne(const LoopBody& body, int index) {
  const PatternMatcher& pattern = body.pattern();
  const Node* join = pattern.Producer(body.Result(index), "Concat");
  const Tensor* first = body.outside().graph().ConstantOf(body.Initial(index));
  if (join == nullptr || join->inputs.size() != 3 || join->attributes.Int("axis", 1) != 0 ||
      first == nullptr || first->rank() == 0 || first->size(0) != 1) {
    return kNoValue;
  }
  const auto has_bound = [&](ValueId part, const char* name, int input, int64_t bound) {
    const Node* slice = pattern.Producer(part, "Slice");
    if (slice == nullptr || pattern.Source(slice->inputs[0]) != body.Carried(index) ||
        slice->input(4) != kNoValue) {
      return false;
    }
    const auto starts_with = [](const std::optional<Shape>& list, int64_t number) {
      return list && !list->empty() && list->front() == number;
    };
    return starts_with(pattern.IntList(*slice, "axes", 3, Shape{0}), 0) &&
           starts_with(pattern.IntList(*slice, name, input), bound);
  };
  const bool others_are_empty =
      has_bound(join->inputs[0], "ends", 2, 0) && has_bound(join->inputs[2], "starts", 1, 1);
  LoopOutput item;
  SkipReshaping(pattern, join->inputs[1], item);
  const bool is_one =
      item.gains_axis || (item.shape && !item.shape->empty() && (*item.shape)[0] == 1);
  return others_are_empty && is_one ? join->inputs[1] : kNoValue;
}

// Returns the "masked_output" for which `value` is a frame's Y, or null if there is none.
const char* MaskedOutputOf(const LoopBody& body, int hidden, ValueId value) {
  if (value == body.Result(hidden)) return "state";
  const auto update = MatchMaskedUpdate(body.pattern(), body.Result(hidden), body.Carried(hidden));
  const auto starts_at_zero = [&](int index) {
    return IsFilledWith(body.outside(), body.Initial(index), 0);
  };
  // At a masked frame, Keras gives a carried value. That is either zero, or its last output.
  for (int index = 0; update && index < body.carried_count(); ++index) {
    const auto holds_carried = [&](ValueId result) {
      return MatchMaskedUpdate(body.pattern(), result, body.Carried(index)) == update;
    };
    if (!holds_carried(value) || !starts_at_zero(index)) continue;
    if (body.Result(index) == body.Carried(index)) return "zero";
    if (holds_carried(body.Result(index))) return starts_at_zero(hidden) ? "state" : "previous";
  }
  return nullptr;
}

std::optional<LoopOutput> MatchFinalOutput(const LoopBody& body, const std::vector<int>& states,
                                           const LoopBody::Sequence& sequence, int index) {
  LoopOutput output = {.index = index};
  if (const auto own = std::ranges::find(states, index); own != states.end()) {
    output.state = static_cast<int>(own - states.begin());
    return output;
  }
  const ValueId item = MatchListOfOne(body, index);
  const ValueId value =
      SkipReshaping(body.pattern(), item != kNoValue ? item : body.Result(index), output);
  // With no frames, the loop would give this output's first value, whatever its shape.
  if ((output.shape || output.gains_axis) && !sequence.frames) return std::nullopt;
  const char* masked_output = MaskedOutputOf(body, states[0], value);
  if (masked_output == nullptr || std::string_view(masked_output) != "state") return std::nullopt;
  output.state = 0;
  return output;
}

}  // namespace

std::optional<LoopOutputs> MatchLoopOutputs(const LoopBody& body, const std::vector<int>& states,
                                            const LoopBody::Sequence& sequence) {
  LoopOutputs all;
  for (int index = 0; index < std::ssize(body.node().outputs); ++index) {
    if (body.node().outputs[index] == kNoValue) continue;
    if (index < body.carried_count()) {
      const std::optional<LoopOutput> output = MatchFinalOutput(body, states, sequence, index);
      if (!output) return std::nullopt;
      all.outputs.push_back(*output);
      continue;
    }
    LoopOutput output = {.index = index};
    const char* masked_output =
        MaskedOutputOf(body, states[0], SkipReshaping(body.pattern(), body.Result(index), output));
    const int frame_rank =
        output.shape ? static_cast<int>(output.shape->size()) : (output.gains_axis ? 3 : 2);
    const std::optional<LoopBody::Order> order = body.OrderOfOutput(index, 1 + frame_rank);
    if (masked_output == nullptr || !order || order->reverse != sequence.order.reverse ||
        (order->batch_major && (output.shape || output.gains_axis)) ||
        (!all.masked_output.empty() && all.masked_output != masked_output)) {
      return std::nullopt;
    }
    output.batch_major = order->batch_major;
    all.masked_output = masked_output;
    all.outputs.push_back(output);
  }
  return all;
}

}  // namespace gruve
