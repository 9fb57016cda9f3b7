#include "gruve/graph/ops/recurrent_spec.h"

#include <algorithm>
#include <array>

#include "gruve/graph/op_context.h"
#include "gruve/graph/operator.h"
#include "gruve/graph/ops/activation.h"
#include "gruve/gru/definition.h"
#include "gruve/lstm/cell.h"
#include "gruve/rnn/cell.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

absl::StatusOr<CellDefinition> DefineGruNode(const Attributes& attributes,
                                             DirectionSpec direction) {
  const Tensor& input = direction.weights.input[0];
  const bool after = attributes.Int("linear_before_reset", 0) != 0;
  const GruCell cell = {.input_size = input.size(0),
                        .hidden_size = input.size(1),
                        .reset = after ? ResetForm::kAfter : ResetForm::kBefore,
                        .gate_activation = direction.activations[0],
                        .candidate_activation = direction.activations[1],
                        .clip = direction.clip};
  return DefineGru(cell, std::move(direction.weights));
}

absl::StatusOr<CellDefinition> DefineLstmNode(const Attributes& attributes,
                                              DirectionSpec direction) {
  // ONNX has the output gate second, among the peepholes too. The cell has it last.
  GateWeights& weights = direction.weights;
  for (auto* gates : {&weights.input, &weights.hidden, &weights.input_bias, &weights.hidden_bias}) {
    std::rotate(gates->begin() + 1, gates->begin() + 2, gates->end());
  }
  if (weights.peepholes.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(weights.peepholes, CopyOf(weights.peepholes));
    const std::span values = weights.peepholes.values<float>();
    const int64_t units = weights.peepholes.size(1);
    std::rotate(values.begin() + units, values.begin() + 2 * units, values.end());
  }
  return DefineLstm({.gate_activation = direction.activations[0],
                     .candidate_activation = direction.activations[1],
                     .output_activation = direction.activations[2],
                     .clip = direction.clip,
                     .coupled_gates = attributes.Int("input_forget", 0) != 0},
                    std::move(weights));
}

absl::StatusOr<CellDefinition> DefineRnnNode(const Attributes& /*attributes*/,
                                             DirectionSpec direction) {
  return DefineRnn({direction.activations[0], direction.clip}, std::move(direction.weights));
}

constexpr std::array<Activation, 3> kDefaultCellActivations = {
    {{Activation::Kind::kSigmoid}, {Activation::Kind::kTanh}, {Activation::Kind::kTanh}}};

// activation_alpha and activation_beta have entries only for the activations that take them.
absl::Status ReadCellActivations(const CellOperator& op, const Attributes& attributes,
                                 RecurrentSpec& spec) {
  const std::span defaults = op.default_activations;
  for (int64_t i = 0; i < spec.directions; ++i) {
    spec.activations.insert(spec.activations.end(), defaults.begin(), defaults.end());
  }
  const auto* names = attributes.Get<std::vector<std::string>>("activations");
  if (names == nullptr || names->empty()) return absl::OkStatus();
  // The default of ONNX's RNN lists two activations even for one direction, and files repeat it.
  const bool has_spare = defaults.size() == 1 && names->size() == 2;
  if (names->size() != spec.activations.size() && !has_spare) {
    return Malformed("it has ", names->size(), " activations, expected ", spec.activations.size());
  }
  const std::array lists = {attributes.Get<std::vector<float>>("activation_alpha"),
                            attributes.Get<std::vector<float>>("activation_beta")};
  std::array<size_t, 2> taken = {0, 0};
  for (size_t index = 0; index < spec.activations.size(); ++index) {
    const NamedActivation* named = FindActivation((*names)[index]);
    if (named == nullptr)
      return Unsupported("activation ", Quoted((*names)[index]), " is unsupported");
    Activation& activation = spec.activations[index];
    activation = named->defaults;
    for (int parameter = 0; parameter < named->parameter_count; ++parameter) {
      const std::vector<float>* list = lists[parameter];
      if (list == nullptr || taken[parameter] == list->size()) continue;
      (parameter == 0 ? activation.alpha : activation.beta) = (*list)[taken[parameter]++];
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CellShape> ReadCellShape(const CellOperator& op, const Attributes& attributes,
                                        int64_t directions, const NodeWeights<Dims>& weights) {
  const auto& [w, r, bias, peepholes, projection] = weights;
  const bool projected = projection.IsDefined();
  const int64_t gates = op.gates;
  const int64_t input = w.rank() == 3 ? w.size(2) : 0;
  const int64_t state = r.rank() == 3 ? r.size(2) : 0;
  const int64_t units = projected && r.rank() == 3 ? r.size(1) / gates : state;
  if (units == 0 || input == 0 || state == 0 || attributes.Int("hidden_size", units) != units ||
      r.size(1) / gates != units || w.Sizes() != Shape{directions, gates * units, input} ||
      r.Sizes() != Shape{directions, gates * units, state} ||
      (bias.IsDefined() && bias.Sizes() != Shape{directions, 2 * gates * units})) {
    const std::string rows = gates == 1 ? "H" : absl::StrCat(gates, "H");
    return Malformed("its weights have shapes W ", ShapeToString(w.Sizes()), ", R ",
                     ShapeToString(r.Sizes()), " and B ", ShapeToString(bias.Sizes()),
                     ", expected [D,", rows, ",input], [D,", rows, projected ? ",P]" : ",H]",
                     " and [D,", 2 * gates, "H] for D = ", directions,
                     " and H = ", attributes.Int("hidden_size", units));
  }
  if (const Shape wanted = {directions, kPeepholeCount * units};
      peepholes.IsDefined() && peepholes.Sizes() != wanted) {
    return Malformed("its peepholes have shape ", ShapeToString(peepholes.Sizes()), ", expected ",
                     ShapeToString(wanted));
  }
  if (const Shape wanted = {directions, state, units}; projected && projection.Sizes() != wanted) {
    return Malformed("its projection has shape ", ShapeToString(projection.Sizes()), ", expected ",
                     ShapeToString(wanted));
  }
  return CellShape{.input_size = input,
                   .units = units,
                   .gates = gates,
                   .state_size = state,
                   .has_cell_state = op.has_cell_state(),
                   .has_projection = projected};
}

// Returns views of one direction's weights.
GateWeights SplitGates(const CellShape& shape, const NodeWeights<Tensor>& all, int64_t direction) {
  const auto part = [&](const Tensor& joined, int64_t index) {
    return joined.IsDefined() ? joined.At(direction).Slice(0, index * shape.units, shape.units)
                              : Tensor();
  };
  GateWeights weights;
  for (int64_t gate = 0; gate < shape.gates; ++gate) {
    weights.input.push_back(part(all.w, gate).Transposed({1, 0}));
    weights.hidden.push_back(part(all.r, gate).Transposed({1, 0}));
    weights.input_bias.push_back(part(all.bias, gate));
    weights.hidden_bias.push_back(part(all.bias, shape.gates + gate));
  }
  if (const Tensor first = part(all.peepholes, 0); first.IsDefined()) {
    weights.peepholes =
        first.View(first.dims().By(kPeepholeCount, shape.units * first.dims().stride(0)));
  }
  if (shape.has_projection) weights.projection = all.projection.At(direction).Transposed({1, 0});
  return weights;
}

}  // namespace

constexpr CellOperator kGruOperator = {kGateCount, std::span(kDefaultCellActivations).first(2),
                                       DefineGruNode};
constexpr CellOperator kRnnOperator = {1, std::span(kDefaultCellActivations).last(1),
                                       DefineRnnNode};
constexpr CellOperator kLstmOperator = {.gates = kLstmGateCount,
                                        .default_activations = kDefaultCellActivations,
                                        .define = DefineLstmNode,
                                        .mask = kLstmMask,
                                        .initial_cell = kLstmInitialCell,
                                        .peepholes = kLstmPeepholes,
                                        .projection = kLstmProjection};

absl::StatusOr<RecurrentSpec> ReadRecurrentSpec(const CellOperator& op, const Node& node,
                                                const NodeWeights<Dims>& weights) {
  const Attributes& attributes = node.attributes;
  RecurrentSpec spec = {.direction = attributes.String("direction", "forward"),
                        .batch_major = RecurrentTimeAxis(node) == 1};
  if (spec.direction == "bidirectional") {
    spec.directions = 2;
  } else if (spec.direction != "forward" && spec.direction != "reverse") {
    return Malformed("its direction is ", Quoted(spec.direction),
                     ", expected forward, reverse or bidirectional");
  }
  const std::string masked_output = attributes.String("masked_output", "zero");
  if (masked_output == "state") {
    spec.masked_output = MaskedOutput::kState;
  } else if (masked_output == "previous") {
    spec.masked_output = MaskedOutput::kPrevious;
  } else if (masked_output != "zero") {
    return Malformed("its masked_output is ", Quoted(masked_output),
                     ", expected zero, state or previous");
  }
  if (const int64_t layout = attributes.Int("layout", 0); layout != 0 && layout != 1) {
    return Malformed("its layout is ", layout, ", expected 0 or 1");
  }
  GRUVE_ASSIGN_OR_RETURN(spec.shape, ReadCellShape(op, attributes, spec.directions, weights));
  if (const auto* clip = attributes.Get<float>("clip")) {
    if (!(*clip > 0)) return Malformed("its clip is ", *clip, ", expected a positive number");
    spec.clip = *clip;
  }
  GRUVE_RETURN_IF_ERROR(ReadCellActivations(op, attributes, spec));
  return spec;
}

absl::StatusOr<DirectionLayers> PackDirections(const CellOperator& op, const Attributes& attributes,
                                               const RecurrentSpec& spec,
                                               const NodeWeights<Tensor>& weights,
                                               const EngineOptions& options) {
  DirectionLayers layers;
  const size_t each = op.default_activations.size();
  for (int64_t direction = 0; direction < spec.directions; ++direction) {
    GRUVE_ASSIGN_OR_RETURN(
        const CellDefinition cell,
        op.define(attributes, {std::span(spec.activations).subspan(direction * each, each),
                               spec.clip, SplitGates(spec.shape, weights, direction)}));
    GRUVE_ASSIGN_OR_RETURN(layers.emplace_back(), PackLayer(cell, options));
  }
  return layers;
}

}  // namespace gruve
