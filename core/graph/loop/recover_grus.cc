#include "gruve/graph/loop/recover_grus.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "gruve/graph/loop/linear_form.h"
#include "gruve/graph/loop/loop_body.h"
#include "gruve/graph/loop/pattern_matcher.h"
#include "gruve/graph/ops/activation.h"
#include "gruve/graph/simplify.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// One step of a GRU, with weights and attributes as a GRU node takes them.
struct GruStep {
  ValueId frame = kNoValue;
  Tensor w;
  Tensor r;
  Tensor bias;
  Attributes attributes;
};

struct Gate {
  ValueId input = kNoValue;
  // The activation's name, as a GRU node spells it.
  std::string name;
  Activation activation;
};

// Matches clip(input, 0, top), and returns the input and the top.
std::optional<std::pair<ValueId, double>> MatchClipFromZero(const PatternMatcher& pattern,
                                                            ValueId value) {
  if (const Node* clip = pattern.Producer(value, "Clip")) {
    const auto bound = [&](const char* name, int input) -> std::optional<double> {
      const auto* given = clip->attributes.Get<float>(name);
      return given != nullptr ? *given : pattern.Scalar(clip->input(input));
    };
    const std::optional<double> top = bound("max", 2);
    if (bound("min", 1) == 0.0 && top) return std::pair(clip->inputs[0], *top);
  }
  const auto floor = pattern.MatchWithScalar(value, "Max");
  return floor && floor->second == 0 ? pattern.MatchWithScalar(floor->first, "Min") : std::nullopt;
}

// Keras 2 writes clip(x / 5 + 1/2, 0, 1), and Keras 3 writes clip(x + 3, 0, 6) / 6.
std::optional<Gate> MatchHardSigmoid(const PatternMatcher& pattern, ValueId value) {
  const auto [clipped, scale] =
      pattern.MatchWithScalar(value, "Mul").value_or(std::pair(value, 1.0));
  const auto clip = MatchClipFromZero(pattern, clipped);
  if (!clip || !(clip->second > 0) || static_cast<float>(clip->second * scale) != 1) {
    return std::nullopt;
  }
  Gate gate = {
      clip->first, "HardSigmoid", {Activation::Kind::kHardSigmoid, static_cast<float>(scale)}};
  const auto shifted = pattern.MatchWithScalar(gate.input, "Add");
  if (const auto sloped = shifted ? pattern.MatchWithScalar(shifted->first, "Mul") : std::nullopt) {
    gate.input = sloped->first;
    gate.activation.alpha = static_cast<float>(scale * sloped->second);
    gate.activation.beta = static_cast<float>(scale * shifted->second);
  }
  return gate;
}

Gate MatchGate(const PatternMatcher& pattern, ValueId value) {
  if (const Node* node = pattern.Producer(value)) {
    const std::optional<Activation> activation = ActivationOf(*node);
    // A GRU node has no name for the approximate Gelu.
    if (activation && node->op != "Gelu") return {node->inputs[0], node->op, *activation};
  }
  return MatchHardSigmoid(pattern, value)
      .value_or(Gate{value, "Affine", {Activation::Kind::kAffine, 1, 0}});
}

class GruStepMatcher {
 public:
  GruStepMatcher(const PatternMatcher& pattern, ValueId state)
      : pattern_(pattern), forms_(FindLinearForms(pattern)), state_(state) {}

  // Matches `kept` as update * state, and `added` as (1 - update) * candidate.
  std::optional<GruStep> Match(ValueId kept, ValueId added) {
    const ValueId update = Cofactor(kept, state_);
    const Node* product = pattern_.Producer(added, "Mul");
    if (update == kNoValue || product == nullptr) return std::nullopt;
    for (const int side : {0, 1}) {
      const Node* rest = pattern_.Producer(product->inputs[side], "Sub");
      if (rest != nullptr && pattern_.Scalar(rest->inputs[0]) == 1.0 &&
          pattern_.Source(rest->inputs[1]) == update) {
        return MatchGates(MatchGate(pattern_, update),
                          MatchGate(pattern_, product->inputs[1 - side]));
      }
    }
    return std::nullopt;
  }

 private:
  struct GateTerms {
    const LinearForm::Product* of_frame;
    const LinearForm::Product* of_state;
    const LinearForm* form;
  };

  // Returns what `factor` is multiplied by to give `value`, or kNoValue.
  ValueId Cofactor(ValueId value, ValueId factor) const {
    const Node* node = pattern_.Producer(value, "Mul");
    for (int side = 0; node != nullptr && side < 2; ++side) {
      if (pattern_.Source(node->inputs[side]) == factor) {
        return pattern_.Source(node->inputs[1 - side]);
      }
    }
    return kNoValue;
  }

  const LinearForm* FormOf(ValueId value) const {
    const auto found = forms_.find(pattern_.Source(value));
    return found == forms_.end() ? nullptr : &found->second;
  }

  // Matches a sum of two products, one with the state or, if `reset` is given, with a multiple of
  // it.
  std::optional<GateTerms> SplitTerms(const LinearForm* form, ValueId* reset = nullptr) const {
    if (form == nullptr || form->products.size() != 2 || !form->scaled.empty()) return std::nullopt;
    for (const int side : {0, 1}) {
      const ValueId operand = form->products[side].operand;
      if (reset != nullptr) *reset = Cofactor(operand, state_);
      if (reset != nullptr ? *reset != kNoValue : operand == state_) {
        return GateTerms{&form->products[1 - side], &form->products[side], form};
      }
    }
    return std::nullopt;
  }

  // Matches frame · W + reset * (state · R + bias), and returns the sum in brackets.
  const LinearForm* ResetAfter(const LinearForm& form, ValueId& reset) const {
    if (form.products.size() != 1 || form.scaled.size() != 1) return nullptr;
    const Node* product = pattern_.Producer(form.scaled[0]);
    for (const int side : {0, 1}) {
      const LinearForm* inner = FormOf(product->inputs[side]);
      if (inner != nullptr && inner->scaled.empty() && inner->products.size() == 1 &&
          inner->products[0].operand == state_) {
        reset = product->inputs[1 - side];
        return inner;
      }
    }
    return nullptr;
  }

  std::optional<GruStep> MatchGates(const Gate& update, const Gate& candidate) const {
    const LinearForm* form = FormOf(candidate.input);
    if (form == nullptr) return std::nullopt;
    ValueId reset_value = kNoValue;
    const LinearForm* after = ResetAfter(*form, reset_value);
    const std::optional<GateTerms> h =
        after != nullptr ? GateTerms{form->products.data(), after->products.data(), form}
                         : SplitTerms(form, &reset_value);
    if (!h) return std::nullopt;
    const Gate reset = MatchGate(pattern_, reset_value);
    const std::optional<GateTerms> z = SplitTerms(FormOf(update.input));
    const std::optional<GateTerms> r = SplitTerms(FormOf(reset.input));
    if (!z || !r || reset.activation != update.activation) return std::nullopt;
    absl::StatusOr<GruStep> step = CollectWeights({*z, *r, *h}, after);
    if (!step.ok()) return std::nullopt;

    std::array<std::vector<float>, 2> parameters;
    for (const Gate* gate : {&update, &candidate}) {
      const int count = FindActivation(gate->name)->parameter_count;
      if (count > 0) parameters[0].push_back(gate->activation.alpha);
      if (count > 1) parameters[1].push_back(gate->activation.beta);
    }
    step->attributes = {{"linear_before_reset", int64_t{after != nullptr ? 1 : 0}},
                        {"activations", std::vector{update.name, candidate.name}},
                        {"activation_alpha", parameters[0]},
                        {"activation_beta", parameters[1]}};
    return *std::move(step);
  }

  static absl::Status AddBiases(const LinearForm& form, const Tensor& total) {
    for (const Tensor& bias : form.biases) GRUVE_RETURN_IF_ERROR(Add(total, bias, total));
    return absl::OkStatus();
  }

  static absl::StatusOr<GruStep> CollectWeights(const std::array<GateTerms, 3>& gates,
                                                const LinearForm* after) {
    GruStep step = {.frame = gates[0].of_frame->operand};
    const int64_t inputs = gates[0].of_frame->matrix.size(0);
    const int64_t hidden = gates[0].form->width;
    for (const GateTerms& gate : gates) {
      if (gate.of_frame->operand != step.frame ||
          gate.of_frame->matrix.shape() != Shape{inputs, hidden} ||
          gate.of_state->matrix.shape() != Shape{hidden, hidden}) {
        return Invalid("the gates differ");
      }
    }
    GRUVE_ASSIGN_OR_RETURN(step.w, Tensor::Allocate(DataType::kFloat32, {1, 3 * hidden, inputs}));
    GRUVE_ASSIGN_OR_RETURN(step.r, Tensor::Allocate(DataType::kFloat32, {1, 3 * hidden, hidden}));
    GRUVE_ASSIGN_OR_RETURN(step.bias, Tensor::Allocate(DataType::kFloat32, {1, 6 * hidden}));
    const auto part = [&](const Tensor& all, int64_t index) {
      return all.At(0).Slice(0, index * hidden, hidden);
    };
    for (int index = 0; index < 3; ++index) {
      const GateTerms& gate = gates[index];
      GRUVE_RETURN_IF_ERROR(Copy(gate.of_frame->matrix.Transposed({1, 0}), part(step.w, index)));
      GRUVE_RETURN_IF_ERROR(Copy(gate.of_state->matrix.Transposed({1, 0}), part(step.r, index)));
      GRUVE_RETURN_IF_ERROR(AddBiases(*gate.form, part(step.bias, index)));
    }
    if (after != nullptr) GRUVE_RETURN_IF_ERROR(AddBiases(*after, part(step.bias, 5)));
    return step;
  }

  const PatternMatcher& pattern_;
  const std::map<ValueId, LinearForm> forms_;
  const ValueId state_;
};

// Returns nothing unless `next` is exactly a GRU's new state, from `state` and one other value.
std::optional<GruStep> MatchGruStep(const PatternMatcher& pattern, ValueId state, ValueId next) {
  const Node* sum = pattern.Producer(next, "Add");
  if (sum == nullptr) return std::nullopt;
  GruStepMatcher matcher(pattern, state);
  std::optional<GruStep> step = matcher.Match(sum->inputs[0], sum->inputs[1]);
  return step ? step : matcher.Match(sum->inputs[1], sum->inputs[0]);
}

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
std::vector<ValueId> CopiesOfState(const PatternMatcher& outside, const Node& loop,
                                   const LoopBody& body, int state,
                                   const std::optional<MaskedUpdate>& update) {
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
bool GivesZeroedStates(const PatternMatcher& outside, const Node& loop, const LoopBody& body,
                       int state, const MaskedUpdate& update) {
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

std::optional<GruLoop> MatchGruOfState(const PatternMatcher& outside, const Node& loop,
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

std::optional<GruLoop> MatchGruLoop(const PatternMatcher& outside, const Node& loop) {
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
  const PatternMatcher outside(graph);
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
