#include "gruve/graph/loop/recover_cells.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "gruve/graph/loop/cell_step.h"
#include "gruve/graph/loop/loop_body.h"
#include "gruve/graph/loop/loop_outputs.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/simplify.h"
#include "gruve/graph/trace.h"

namespace gruve {
namespace {

// Matching copies weights and folds constants, so these limit the work that a file can cause.
constexpr int kMaxLoopsExamined = 64;
constexpr size_t kMaxLoopInputs = 64;

// An outer value that the cell's node reads, and the operands that the loop broadcast it against.
struct CellOperand {
  ValueId value = kNoValue;
  std::vector<LoopBody::Broadcast> broadcasts;
};

struct CellLoop {
  CellStep step;
  LoopBody::Sequence sequence;
  CellOperand x;
  std::vector<CellOperand> initial_states;
  ValueId mask = kNoValue;
  LoopOutputs outputs;
};

// Returns a carried value's update, and the frame's flag that selects it or else kNoValue.
std::pair<CarriedState, ValueId> UpdateOf(const LoopBody& body, int index) {
  const MaskedUpdate update =
      MatchMaskedUpdate(body.pattern(), body.Result(index), body.Carried(index))
          .value_or(MaskedUpdate{kNoValue, body.Result(index)});
  return {{index, body.Carried(index), update.taken}, update.mask};
}

// Attaches each of the body's broadcasts to the cell's input or to one of its states. Returns false
// if a broadcast applies to any other value.
bool AssignBroadcasts(const LoopBody& body, CellLoop& cell) {
  for (const auto& [operand, broadcast] : body.broadcasts()) {
    CellOperand* target = operand == cell.step.frame ? &cell.x : nullptr;
    for (size_t state = 0; state < cell.step.states.size(); ++state) {
      if (operand == body.Carried(cell.step.states[state])) target = &cell.initial_states[state];
    }
    if (target == nullptr) return false;
    if (std::ranges::count(target->broadcasts, broadcast) == 0) {
      target->broadcasts.push_back(broadcast);
    }
  }
  return true;
}

std::optional<CellLoop> MatchCellOfState(const LoopBody& body, const GateMatcher& gates,
                                         int index) {
  const auto [hidden, flag] = UpdateOf(body, index);
  // All the states of a cell must skip the same frames.
  std::vector<CarriedState> others;
  for (int other = 0; other < body.carried_count(); ++other) {
    const auto [state, own_flag] = UpdateOf(body, other);
    if (other != index && own_flag == flag) others.push_back(state);
  }
  std::optional<CellStep> step = MatchCellStep(gates, hidden, others);
  if (!step) return std::nullopt;
  const std::optional<LoopBody::Sequence> sequence = body.SequenceOf(step->frame);
  if (!sequence) return std::nullopt;
  std::optional<LoopOutputs> outputs = MatchLoopOutputs(body, step->states, *sequence);
  if (!outputs) return std::nullopt;

  CellLoop cell = {.step = *std::move(step),
                   .sequence = *sequence,
                   .x = {sequence->value},
                   .outputs = *std::move(outputs)};
  if (flag != kNoValue) {
    const std::optional<LoopBody::Sequence> mask = body.IndexedBy(flag);
    if (!mask || mask->order != sequence->order ||
        !HasOneFlagPerFrame(body.outside(), mask->value)) {
      return std::nullopt;
    }
    cell.mask = mask->value;
  }
  for (const int state : cell.step.states) {
    if (body.Initial(state) == kNoValue) return std::nullopt;
    cell.initial_states.push_back({body.Initial(state)});
  }
  return AssignBroadcasts(body, cell) ? std::optional(std::move(cell)) : std::nullopt;
}

std::optional<CellLoop> MatchCellLoop(const PatternMatcher& outside, const Node& loop) {
  const std::unique_ptr<const LoopBody> body = LoopBody::Make(outside, loop);
  if (body == nullptr) return std::nullopt;
  const GateMatcher gates(body->pattern());
  for (int index = 0; index < body->carried_count(); ++index) {
    if (auto cell = MatchCellOfState(*body, gates, index)) return cell;
  }
  return std::nullopt;
}

ValueId SwapTimeAndBatch(Graph& graph, ValueId value) {
  return graph.Apply("Transpose", {value}, {{"perm", Shape{1, 0, 2}}});
}

// Returns the frames of `value` that the loop reads, with time as the first axis.
ValueId AddFramesRead(Graph& graph, const LoopBody::Sequence& sequence, ValueId value) {
  if (sequence.order.batch_major) value = SwapTimeAndBatch(graph, value);
  if (!sequence.frames) return value;
  const ValueId zero = graph.AddInts({0});
  return graph.Apply("Slice", {value, zero, graph.AddInts({*sequence.frames}), zero});
}

// Broadcasts `value` as the loop would. If `is_sequence`, it is each frame of `value` that is
// broadcast.
ValueId AddBroadcasts(Graph& graph, const CellOperand& operand, ValueId value, bool is_sequence) {
  for (const LoopBody::Broadcast& broadcast : operand.broadcasts) {
    ValueId shape = broadcast.outer != kNoValue ? graph.Apply("Shape", {broadcast.outer})
                                                : graph.AddInts(broadcast.shape);
    // A fixed shape has at most two axes. An outer one may have more, which must not meet time.
    if (is_sequence && broadcast.outer != kNoValue) {
      shape = graph.Apply("Concat", {graph.AddInts({1}), shape}, {{"axis", int64_t{0}}});
    }
    value = graph.Apply("Expand", {value, shape});
  }
  return value;
}

// Returns the value of `output`. `source` is the cell's Y or its final state.
ValueId AddLoopOutput(Graph& graph, const LoopOutput& output, ValueId source) {
  const int64_t axis = output.state ? 0 : 1;
  if (output.gains_axis) return source;
  const ValueId value = graph.Apply("Squeeze", {source, graph.AddInts({axis})});
  if (output.batch_major) return SwapTimeAndBatch(graph, value);
  if (!output.shape) return value;
  // A size of 0 keeps the number of frames.
  Shape shape = *output.shape;
  shape.insert(shape.begin(), axis, 0);
  return graph.Apply("Reshape", {value, graph.AddInts(shape)});
}

void AddRecoveredCell(Graph& graph, const Node& loop, const CellLoop& cell) {
  const CellStep& step = cell.step;
  Node node = {
      .op = step.op,
      .name = loop.name,
      .inputs = {AddBroadcasts(graph, cell.x, AddFramesRead(graph, cell.sequence, cell.x.value),
                               /*is_sequence=*/true),
                 graph.AddConstant(step.w), graph.AddConstant(step.r),
                 graph.AddConstant(step.bias)},
      .outputs = {graph.AddValue()},
      .attributes = step.attributes};
  if (cell.sequence.order.reverse) node.attributes.Set("direction", std::string("reverse"));
  node.inputs.resize(step.mask_input + 1, kNoValue);
  if (cell.mask != kNoValue) {
    node.inputs.back() = graph.Apply(
        "Squeeze", {AddFramesRead(graph, cell.sequence, cell.mask), graph.AddInts({2})});
    const std::string& masked_output = cell.outputs.masked_output;
    if (!masked_output.empty()) node.attributes.Set("masked_output", masked_output);
  }
  const std::span<const RecurrentState> states = RecurrenceOf(node)->states;
  node.outputs.resize(1 + states.size());
  for (size_t state = 0; state < states.size(); ++state) {
    const CellOperand& initial = cell.initial_states[state];
    node.inputs[states[state].initial_input] = graph.Apply(
        "Unsqueeze",
        {AddBroadcasts(graph, initial, initial.value, /*is_sequence=*/false), graph.AddInts({0})});
    node.outputs[states[state].final_output] = graph.AddValue();
  }
  const std::vector<ValueId> results = graph.AddNode(std::move(node)).outputs;
  for (const LoopOutput& output : cell.outputs.outputs) {
    const ValueId source = results[output.state ? states[*output.state].final_output : 0];
    graph.AddNode({.op = "Identity",
                   .inputs = {AddLoopOutput(graph, output, source)},
                   .outputs = {loop.outputs[output.index]}});
  }
}

// The matchers assume that frames and states are [batch,features], with one batch size. A loop can
// also take other shapes, which it broadcasts. Returns whether the declared input shapes fail in
// `recovered` but work in `original`, in which case the loops must stay.
bool OnlyOriginalAcceptsShapes(const Graph& original, const Graph& recovered) {
  if (!WhyNotTraceable(original).empty()) return false;
  PackedWeights unshared;
  // Some graphs need a multiple of a stride, and others a batch of 1.
  for (const int64_t free_size : {24, 1}) {
    const std::vector<PlanInput> inputs = AsPlanInputs(DeclaredShapes(original, free_size));
    if (MakeTrace(recovered, inputs, unshared).ok()) return false;
    if (MakeTrace(original, inputs, unshared).ok()) return true;
  }
  return false;
}

}  // namespace

void RecoverCells(Graph& graph) {
  std::map<int, CellLoop> by_id;
  const PatternMatcher outside(graph);
  int examined = 0;
  for (const Node& node : graph.nodes) {
    if (!IsLoop(node) || node.inputs.size() > kMaxLoopInputs) continue;
    if (++examined > kMaxLoopsExamined) break;
    if (auto cell = MatchCellLoop(outside, node)) by_id.emplace(node.id, *std::move(cell));
  }
  if (by_id.empty()) return;
  Graph recovered = graph;
  recovered.nodes.clear();
  for (const Node& node : graph.nodes) {
    if (const auto found = by_id.find(node.id); found != by_id.end()) {
      AddRecoveredCell(recovered, node, found->second);
    } else {
      recovered.nodes.push_back(node);
    }
  }
  Prune(recovered);
  if (!OnlyOriginalAcceptsShapes(graph, recovered)) graph = std::move(recovered);
}

}  // namespace gruve
