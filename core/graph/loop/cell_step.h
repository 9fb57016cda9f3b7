// Recognises one step of a recurrent cell in the body of a loop. cell_step.cc has what all cells
// share, and cell_matchers.cc has the equations of each.

#ifndef GRUVE_GRAPH_LOOP_CELL_STEP_H_
#define GRUVE_GRAPH_LOOP_CELL_STEP_H_

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gruve/graph/loop/linear_form.h"
#include "gruve/graph/loop/pattern_matcher.h"

namespace gruve {

// A value that the loop carries, and what replaces it at a frame that is not masked.
struct CarriedState {
  // Its index among the carried values.
  int index = 0;
  ValueId value = kNoValue;
  ValueId next = kNoValue;
};

// One step of a cell, with weights and attributes as its node takes them.
struct CellStep {
  std::string op;
  ValueId frame = kNoValue;
  // Indices of carried values, in the order of the operator's Recurrence::states.
  std::vector<int> states;
  Tensor w;
  Tensor r;
  Tensor bias;
  Attributes attributes;
  // The index of the node's input that takes a mask.
  int mask_input = 0;
};

// A value, written as an activation of another.
struct ActivatedValue {
  ValueId input = kNoValue;
  // The activation's name, as a recurrent node spells it.
  std::string name;
  Activation activation;
};

// The sum that a gate applies its activation to.
struct GateTerms {
  const LinearForm::Product* of_frame = nullptr;
  const LinearForm::Product* of_state = nullptr;
  // The biases of these forms become the node's input bias and its recurrent bias. The second may
  // be null.
  const LinearForm* form = nullptr;
  const LinearForm* recurrent_form = nullptr;
};

// Finds the parts that cells are made of. `pattern` must outlive it, and it must outlive the
// GateTerms that it returns.
class GateMatcher {
 public:
  explicit GateMatcher(const PatternMatcher& pattern)
      : pattern_(pattern), forms_(FindLinearForms(pattern)) {}

  const PatternMatcher& pattern() const { return pattern_; }

  // Every value matches, if only as the identity of itself.
  ActivatedValue MatchActivation(ValueId value) const;
  // Returns null unless `value` is linear.
  const LinearForm* FormOf(ValueId value) const;
  // Matches `value` as frame · W + state · R + bias, for any frame.
  std::optional<GateTerms> MatchTerms(ValueId value, ValueId state) const;

 private:
  const PatternMatcher& pattern_;
  const std::map<ValueId, LinearForm> forms_;
};

// Returns a step with its frame, weights and activations set, or nothing unless the gates read the
// same frame and have the same size. Both lists are in the order that the node takes them.
std::optional<CellStep> MakeCellStep(std::span<const GateTerms> gates,
                                     std::span<const ActivatedValue> activations);

// Returns the cell whose hidden state is `hidden`, if there is one. Any other state of the cell is
// one of `others`.
std::optional<CellStep> MatchCellStep(const GateMatcher& matcher, const CarriedState& hidden,
                                      std::span<const CarriedState> others);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_CELL_STEP_H_
