#include "gruve/graph/loop/recover_grus.h"

#include <algorithm>
#include <map>

#include "gruve/graph/loop/gru_step.h"
#include "gruve/graph/loop/loop_body.h"
#include "gruve/graph/loop/masking.h"
#include "gruve/graph/simplify.h"

namespace gruve {
namespace {

// Matching copies weights and folds constants, so these limit the work that a file can cause.
constexpr int kMaxLoopsExamined = 64;
constexpr size_t kMaxLoopInputs = 64;

struct GruLoop {
  GruStep step;
  LoopBody::Sequence sequence;
  int carried_count;
  // The index of the state among the carried values.
  int state;
  ValueId mask;
  bool zeroes_masked_frames;
};

// Returns the values of the body that equal the new state. Keras also carries the last output of a
// masked loop, which is the state if both start from zero.
std::vector<ValueId> CopiesOfState(const Pattern& outside, const Node& loop, const LoopBody& body,
                                   int state, const std::optional<MaskedUpdate>& update) {
  std::vector<ValueId> copies = {body.Result(state)};
  if (!update || !IsAllZeros(outside, loop.inputs[2 + state])) return copies;
  for (int index = 0; index < body.carried_count(); ++index) {
    if (MatchMaskedUpdate(body.pattern(), body.Result(index), body.Carried(index)) == update &&
        IsAllZeros(outside, loop.inputs[2 + index])) {
      copies.push_back(body.Result(index));
    }
  }
  return copies;
}

// Whether each output that is used is the last state, or all the states.
bool GivesOnlyStates(const Node& loop, const LoopBody& body, const std::vector<ValueId>& copies) {
  for (int output = 0; output < std::ssize(loop.outputs); ++output) {
    if (loop.outputs[output] != kNoValue && std::ranges::count(copies, body.Result(output)) == 0) {
      return false;
    }
  }
  return true;
}

// Whether each output that is used is the last state, or the states with zeros at masked frames.
bool GivesZeroedStates(const Pattern& outside, const Node& loop, const LoopBody& body, int state,
                       const MaskedUpdate& update) {
  const auto is_zeroed = [&](ValueId value) {
    for (int index = 0; index < body.carried_count(); ++index) {
      if (body.Result(index) == body.Carried(index) &&
          IsAllZeros(outside, loop.inputs[2 + index]) &&
          MatchMaskedUpdate(body.pattern(), value, body.Carried(index)) == update) {
        return true;
      }
    }
    return false;
  };
  for (int output = 0; output < std::ssize(loop.outputs); ++output) {
    if (loop.outputs[output] == kNoValue || output == state) continue;
    if (output < body.carried_count() || !is_zeroed(body.Result(output))) return false;
  }
  return true;
}

std::optional<GruLoop> MatchGruOfState(const Pattern& outside, const Node& loop,
                                       const LoopBody& body, int state) {
  const auto update = MatchMaskedUpdate(body.pattern(), body.Result(state), body.Carried(state));
  const ValueId mask = update ? body.IndexedBy(update->mask) : kNoValue;
  const bool zeroes = update && GivesZeroedStates(outside, loop, body, state, *update);
  if (loop.inputs[2 + state] == kNoValue || (update && !HasOneFlagPerFrame(outside, mask)) ||
      !(zeroes || GivesOnlyStates(loop, body, CopiesOfState(outside, loop, body, state, update)))) {
    return std::nullopt;
  }
  std::optional<GruStep> step = MatchGruStep(body.pattern(), body.Carried(state),
                                             update ? update->taken : body.Result(state));
  if (!step) return std::nullopt;
  const auto sequence = body.SequenceOf(step->frame);
  if (!sequence) return std::nullopt;
  return GruLoop{*std::move(step), *sequence, body.carried_count(), state, mask, zeroes};
}

std::optional<GruLoop> MatchGruLoop(const Pattern& outside, const Node& loop) {
  const std::optional<Graph> specialized = LoopBody::Specialize(outside.graph(), loop);
  if (!specialized) return std::nullopt;
  const LoopBody body(outside, loop, *specialized);
  for (int state = 0; state < body.carried_count(); ++state) {
    if (auto gru = MatchGruOfState(outside, loop, body, state)) return gru;
  }
  return std::nullopt;
}

void AddRecoveredGru(Graph& graph, const Node& loop, const GruLoop& gru) {
  const ValueId first_axis = graph.AddInts({0});
  const auto frames_of = [&](ValueId all) {
    const std::optional<int64_t> count = gru.sequence.frames;
    return count ? graph.Apply("Slice", {all, first_axis, graph.AddInts({*count}), first_axis})
                 : all;
  };
  const ValueId x = frames_of(gru.sequence.value);
  const ValueId mask = gru.mask == kNoValue
                           ? kNoValue
                           : graph.Apply("Squeeze", {frames_of(gru.mask), graph.AddInts({2})});
  const ValueId initial = graph.Apply("Unsqueeze", {loop.inputs[2 + gru.state], first_axis});
  Attributes attributes = gru.step.attributes;
  if (mask != kNoValue && !gru.zeroes_masked_frames) {
    attributes.Set("masked_output", std::string("state"));
  }
  const ValueId all = graph.AddValue();
  const ValueId last = graph.AddValue();
  graph.AddNode({.op = "GRU",
                 .name = loop.name,
                 .inputs = {x, graph.AddConstant(gru.step.w), graph.AddConstant(gru.step.r),
                            graph.AddConstant(gru.step.bias), kNoValue, initial, mask},
                 .outputs = {all, last},
                 .attributes = std::move(attributes)});
  for (int output = 0; output < std::ssize(loop.outputs); ++output) {
    if (loop.outputs[output] == kNoValue) continue;
    const bool is_last = output < gru.carried_count;
    graph.AddNode({.op = "Squeeze",
                   .inputs = {is_last ? last : all, is_last ? first_axis : graph.AddInts({1})},
                   .outputs = {loop.outputs[output]}});
  }
}

}  // namespace

void RecoverGrus(Graph& graph) {
  std::map<int, GruLoop> by_id;
  const Pattern outside(graph);
  int examined = 0;
  for (const Node& node : graph.nodes) {
    if (node.op != "Loop" || node.inputs.size() > kMaxLoopInputs) continue;
    if (++examined > kMaxLoopsExamined) break;
    if (auto gru = MatchGruLoop(outside, node)) by_id.emplace(node.id, *std::move(gru));
  }
  if (by_id.empty()) return;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (const auto found = by_id.find(node.id); found != by_id.end()) {
      AddRecoveredGru(graph, node, found->second);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  Prune(graph);
}

}  // namespace gruve
