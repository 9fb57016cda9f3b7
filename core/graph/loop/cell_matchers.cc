// The equations of each cell. To recognise another, write its matcher and list it at the end.

#include <array>

#include "gruve/graph/loop/cell_step.h"

namespace gruve {
namespace {

// Matches a GRU's candidate in either form, and sets `reset` to the value of its reset gate.
std::optional<GateTerms> MatchGruCandidate(const GateMatcher& matcher, ValueId value, ValueId state,
                                           ValueId& reset) {
  const LinearForm* form = matcher.FormOf(value);
  if (form == nullptr) return std::nullopt;
  // frame · W + reset * (state · R + bias)
  if (form->products.size() == 1 && form->scaled.size() == 1) {
    for (const auto& [factor, sum] : matcher.pattern().OperandOrders(form->scaled[0], "Mul")) {
      const LinearForm* inner = matcher.FormOf(sum);
      if (inner != nullptr && inner->scaled.empty() && inner->products.size() == 1 &&
          inner->products[0].operand == state) {
        reset = factor;
        return GateTerms{form->products.data(), inner->products.data(), form, inner};
      }
    }
  }
  // frame · W + (reset * state) · R
  for (const LinearForm::Product& product : form->products) {
    reset = matcher.pattern().Cofactor(product.operand, state);
    if (reset != kNoValue) return matcher.MatchTerms(value, product.operand);
  }
  return std::nullopt;
}

std::optional<CellStep> MatchGruGates(const GateMatcher& matcher, const CarriedState& hidden,
                                      ValueId update_value, ValueId candidate_value) {
  const ActivatedValue update = matcher.MatchActivation(update_value);
  const ActivatedValue candidate = matcher.MatchActivation(candidate_value);
  ValueId reset_value = kNoValue;
  const auto h = MatchGruCandidate(matcher, candidate.input, hidden.value, reset_value);
  const ActivatedValue reset = matcher.MatchActivation(reset_value);
  const auto z = matcher.MatchTerms(update.input, hidden.value);
  const auto r = matcher.MatchTerms(reset.input, hidden.value);
  if (!h || !z || !r || reset.activation != update.activation) return std::nullopt;
  std::optional<CellStep> step =
      MakeCellStep(std::array{*z, *r, *h}, std::array{update, candidate});
  if (!step) return std::nullopt;
  step->op = "GRU";
  step->states = {hidden.index};
  step->attributes.Set("linear_before_reset", int64_t{h->recurrent_form != nullptr ? 1 : 0});
  return step;
}

// h' = update * h + (1 - update) * candidate
std::optional<CellStep> MatchGruStep(const GateMatcher& matcher, const CarriedState& hidden,
                                     std::span<const CarriedState> /*others*/) {
  const PatternMatcher& pattern = matcher.pattern();
  for (const auto& [kept, added] : pattern.OperandOrders(hidden.next, "Add")) {
    const ValueId update = pattern.Cofactor(kept, hidden.value);
    for (const auto& [factor, candidate] : pattern.OperandOrders(added, "Mul")) {
      const Node* rest = pattern.Producer(factor, "Sub");
      if (rest != nullptr && pattern.Scalar(rest->inputs[0]) == 1.0 &&
          pattern.Source(rest->inputs[1]) == update) {
        return MatchGruGates(matcher, hidden, update, candidate);
      }
    }
  }
  return std::nullopt;
}

// `values` has the input gate, the output gate, the forget gate and the candidate.
std::optional<CellStep> MatchLstmGates(const GateMatcher& matcher, const CarriedState& hidden,
                                       const std::array<ValueId, 4>& values,
                                       const ActivatedValue& squashed_cell) {
  std::array<ActivatedValue, 4> gates;
  std::array<GateTerms, 4> terms;
  for (size_t gate = 0; gate < gates.size(); ++gate) {
    gates[gate] = matcher.MatchActivation(values[gate]);
    const auto found = matcher.MatchTerms(gates[gate].input, hidden.value);
    if (!found || (gate < 3 && gates[gate].activation != gates[0].activation)) return std::nullopt;
    terms[gate] = *found;
  }
  return MakeCellStep(terms, std::array{gates[0], gates[3], squashed_cell});
}

// c' = forget * c + input * candidate, and h' = output * activation(c')
std::optional<CellStep> MatchLstmStep(const GateMatcher& matcher, const CarriedState& hidden,
                                      std::span<const CarriedState> others) {
  const PatternMatcher& pattern = matcher.pattern();
  for (const auto& [output, factor] : pattern.OperandOrders(hidden.next, "Mul")) {
    const ActivatedValue squashed = matcher.MatchActivation(factor);
    for (const CarriedState& cell : others) {
      if (cell.next != squashed.input) continue;
      for (const auto& [kept, added] : pattern.OperandOrders(cell.next, "Add")) {
        const ValueId forget = pattern.Cofactor(kept, cell.value);
        for (const auto& [input, candidate] : pattern.OperandOrders(added, "Mul")) {
          auto step = MatchLstmGates(matcher, hidden, {input, output, forget, candidate}, squashed);
          if (!step) continue;
          step->op = "LSTM";
          step->states = {hidden.index, cell.index};
          return step;
        }
      }
    }
  }
  return std::nullopt;
}

// h' = activation(frame · W + h · R + bias)
std::optional<CellStep> MatchRnnStep(const GateMatcher& matcher, const CarriedState& hidden,
                                     std::span<const CarriedState> /*others*/) {
  const ActivatedValue next = matcher.MatchActivation(hidden.next);
  const auto terms = matcher.MatchTerms(next.input, hidden.value);
  if (!terms) return std::nullopt;
  std::optional<CellStep> step = MakeCellStep(std::array{*terms}, std::array{next});
  if (!step) return std::nullopt;
  step->op = "RNN";
  step->states = {hidden.index};
  return step;
}

}  // namespace

std::optional<CellStep> MatchCellStep(const GateMatcher& matcher, const CarriedState& hidden,
                                      std::span<const CarriedState> others) {
  // Each matcher, and the index of the mask among the inputs of its operator.
  for (const auto& [match, mask_input] :
       {std::pair(&MatchGruStep, 6), std::pair(&MatchLstmStep, 8), std::pair(&MatchRnnStep, 6)}) {
    if (std::optional<CellStep> step = match(matcher, hidden, others)) {
      step->mask_input = mask_input;
      return step;
    }
  }
  return std::nullopt;
}

}  // namespace gruve
