#include "gruve/graph/ops/activation.h"

#include "absl/strings/match.h"
#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

constexpr NamedActivation kNamedActivations[] = {
    {"Affine", {Activation::Kind::kAffine, 1, 0}, 2},
    {"Elu", {Activation::Kind::kElu, 1}, 1},
    {"Erf", {Activation::Kind::kErf}},
    {"Exp", {Activation::Kind::kExp}},
    {"Gelu", {Activation::Kind::kGelu}},
    {"HardSigmoid", {Activation::Kind::kHardSigmoid, 0.2F, 0.5F}, 2},
    {"LeakyRelu", {Activation::Kind::kLeakyRelu, 0.01F}, 1},
    {"Log", {Activation::Kind::kLog}},
    {"Relu", {Activation::Kind::kRelu}},
    {"ScaledTanh", {Activation::Kind::kScaledTanh, 1, 1}, 2},
    {"Sigmoid", {Activation::Kind::kSigmoid}},
    {"Softplus", {Activation::Kind::kSoftplus}},
    {"Softsign", {Activation::Kind::kSoftsign}},
    {"Sqrt", {Activation::Kind::kSqrt}},
    {"Tanh", {Activation::Kind::kTanh}},
    {"ThresholdedRelu", {Activation::Kind::kThresholdedRelu, 1}, 1},
};

absl::Status PlanActivation(OpContext& context) {
  const std::optional<Activation> activation = ActivationOf(context.node());
  if (!activation) {
    return Unsupported("approximate=", Quoted(context.attributes().String("approximate", "")),
                       " is unsupported");
  }
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  return PlanActivationOfInput(context, *activation);
}

}  // namespace

constexpr std::initializer_list<Operator> kActivationOperators = {
    {"Elu", PlanActivation, 1, 1, "alpha:f"},
    {"Erf", PlanActivation},
    {"Exp", PlanActivation},
    {"Gelu", PlanActivation, 1, 1, "approximate:s"},
    {"HardSigmoid", PlanActivation, 1, 1, "alpha:f beta:f"},
    {"LeakyRelu", PlanActivation, 1, 1, "alpha:f"},
    {"Log", PlanActivation},
    {"Relu", PlanActivation},
    {"Sigmoid", PlanActivation},
    {"Softplus", PlanActivation},
    {"Softsign", PlanActivation},
    {"Sqrt", PlanActivation},
    {"Tanh", PlanActivation},
    {"ThresholdedRelu", PlanActivation, 1, 1, "alpha:f"},
};

const NamedActivation* FindActivation(std::string_view name) {
  for (const NamedActivation& named : kNamedActivations) {
    if (absl::EqualsIgnoreCase(Piece(named.name), Piece(name))) return &named;
  }
  return nullptr;
}

std::optional<Activation> ActivationOf(const Node& node) {
  const NamedActivation* named = FindActivation(node.op);
  if (named == nullptr) return std::nullopt;
  const std::string approximate = node.attributes.String("approximate", "none");
  if (approximate == "tanh") return Activation{Activation::Kind::kGeluTanh};
  if (approximate != "none") return std::nullopt;
  return Activation{named->defaults.kind, node.attributes.Float("alpha", named->defaults.alpha),
                    node.attributes.Float("beta", named->defaults.beta)};
}

absl::Status PlanActivationOfInput(OpContext& context, const Activation& activation) {
  return PlanSpanFunction(context, context.input(0),
                          [activation](std::span<const float> in, std::span<float> out) {
                            Activate(activation, in, out);
                          });
}

absl::Status EmitFusedActivation(OpContext& context, const Value& output) {
  const Activation activation = context.node().activation;
  if (activation == Activation()) return absl::OkStatus();
  return context.Emit([output, activation](const Rows& rows) {
    const std::span<float> values = rows[output].values<float>();
    Activate(activation, values, values);
    return absl::OkStatus();
  });
}

}  // namespace gruve
