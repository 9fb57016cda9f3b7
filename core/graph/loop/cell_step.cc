#include "gruve/graph/loop/cell_step.h"

#include <array>

#include "gruve/graph/ops/activation.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Matches max(input, 0), and returns the input or kNoValue.
ValueId MatchRectified(const PatternMatcher& pattern, ValueId value) {
  if (const Node* relu = pattern.Producer(value, "Relu")) return relu->inputs[0];
  const auto floor = pattern.MatchWithScalar(value, "Max");
  return floor && floor->second == 0 ? floor->first : kNoValue;
}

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
  return pattern.MatchWithScalar(MatchRectified(pattern, value), "Min");
}

// Keras 2 writes clip(x / 5 + 1/2, 0, 1), and Keras 3 writes clip(x + 3, 0, 6) / 6.
std::optional<ActivatedValue> MatchHardSigmoid(const PatternMatcher& pattern, ValueId value) {
  const auto [clipped, scale] =
      pattern.MatchWithScalar(value, "Mul").value_or(std::pair(value, 1.0));
  const auto clip = MatchClipFromZero(pattern, clipped);
  if (!clip || !(clip->second > 0) || static_cast<float>(clip->second * scale) != 1) {
    return std::nullopt;
  }
  ActivatedValue gate = {
      clip->first, "HardSigmoid", {Activation::Kind::kHardSigmoid, static_cast<float>(scale)}};
  const auto shifted = pattern.MatchWithScalar(gate.input, "Add");
  if (const auto sloped = shifted ? pattern.MatchWithScalar(shifted->first, "Mul") : std::nullopt) {
    gate.input = sloped->first;
    gate.activation.alpha = static_cast<float>(scale * sloped->second);
    gate.activation.beta = static_cast<float>(scale * shifted->second);
  }
  return gate;
}

absl::Status AddBiases(const LinearForm* form, const Tensor& total) {
  if (form == nullptr) return absl::OkStatus();
  for (const Tensor& bias : form->biases) GRUVE_RETURN_IF_ERROR(Add(total, bias, total));
  return absl::OkStatus();
}

absl::Status CollectWeights(std::span<const GateTerms> gates, CellStep& step) {
  const int64_t count = std::ssize(gates);
  const int64_t inputs = gates[0].of_frame->matrix.size(0);
  const int64_t hidden = gates[0].form->width;
  for (const GateTerms& gate : gates) {
    if (gate.of_frame->operand != step.frame ||
        gate.of_frame->matrix.shape() != Shape{inputs, hidden} ||
        gate.of_state->matrix.shape() != Shape{hidden, hidden}) {
      return Invalid("the gates differ");
    }
  }
  GRUVE_ASSIGN_OR_RETURN(step.w, Zeros({1, count * hidden, inputs}));
  GRUVE_ASSIGN_OR_RETURN(step.r, Zeros({1, count * hidden, hidden}));
  GRUVE_ASSIGN_OR_RETURN(step.bias, Zeros({1, 2 * count * hidden}));
  const auto part = [&](const Tensor& all, int64_t index) {
    return all.At(0).Slice(0, index * hidden, hidden);
  };
  for (int64_t index = 0; index < count; ++index) {
    const GateTerms& gate = gates[index];
    GRUVE_RETURN_IF_ERROR(Copy(gate.of_frame->matrix.Transposed({1, 0}), part(step.w, index)));
    GRUVE_RETURN_IF_ERROR(Copy(gate.of_state->matrix.Transposed({1, 0}), part(step.r, index)));
    GRUVE_RETURN_IF_ERROR(AddBiases(gate.form, part(step.bias, index)));
    GRUVE_RETURN_IF_ERROR(AddBiases(gate.recurrent_form, part(step.bias, count + index)));
  }
  return absl::OkStatus();
}

}  // namespace

ActivatedValue GateMatcher::MatchActivation(ValueId value) const {
  // This comes first, since a hard sigmoid may end in a Relu.
  if (std::optional<ActivatedValue> hard = MatchHardSigmoid(pattern_, value)) return *hard;
  if (const Node* node = pattern_.Producer(value)) {
    const std::optional<Activation> activation = ActivationOf(*node);
    // A recurrent node has no name for the approximate Gelu.
    if (activation && node->op != "Gelu") {
      return {pattern_.Source(node->inputs[0]), node->op, *activation};
    }
  }
  return {pattern_.Source(value), "Affine", {Activation::Kind::kAffine, 1, 0}};
}

const LinearForm* GateMatcher::FormOf(ValueId value) const {
  const auto found = forms_.find(pattern_.Source(value));
  return found == forms_.end() ? nullptr : &found->second;
}

std::optional<GateTerms> GateMatcher::MatchTerms(ValueId value, ValueId state) const {
  const LinearForm* form = FormOf(value);
  if (form == nullptr || form->products.size() != 2 || !form->scaled.empty()) return std::nullopt;
  for (const int side : {0, 1}) {
    if (form->products[side].operand == state) {
      return GateTerms{&form->products[1 - side], &form->products[side], form};
    }
  }
  return std::nullopt;
}

std::optional<CellStep> MakeCellStep(std::span<const GateTerms> gates,
                                     std::span<const ActivatedValue> activations) {
  CellStep step = {.frame = gates[0].of_frame->operand};
  if (!CollectWeights(gates, step).ok()) return std::nullopt;
  std::vector<std::string> names;
  std::array<std::vector<float>, 2> parameters;
  for (const ActivatedValue& value : activations) {
    names.push_back(value.name);
    const int count = FindActivation(value.name)->parameter_count;
    if (count > 0) parameters[0].push_back(value.activation.alpha);
    if (count > 1) parameters[1].push_back(value.activation.beta);
  }
  step.attributes = {{"activations", names},
                     {"activation_alpha", parameters[0]},
                     {"activation_beta", parameters[1]}};
  return step;
}

}  // namespace gruve
