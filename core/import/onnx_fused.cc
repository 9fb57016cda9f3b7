// The operators into which ONNX Runtime's optimiser fuses a graph, written as their parts again.
// The graph's own passes then fuse biases and activations for gruve's kernels.

#include <algorithm>

#include "gruve/import/onnx_lowering.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

struct FusedActivation {
  std::string_view op;
  // The attributes that FusedConv's activation_params give, in order.
  std::string_view parameters[2];
};

constexpr FusedActivation kFusedActivations[] = {
    {"Clip", {"min", "max"}},
    {"Elu", {"alpha"}},
    {"HardSigmoid", {"alpha", "beta"}},
    {"HardSwish"},
    {"LeakyRelu", {"alpha"}},
    {"Relu"},
    {"Selu", {"alpha", "gamma"}},
    {"Sigmoid"},
    {"Softplus"},
    {"Softsign"},
    {"Tanh"},
    {"ThresholdedRelu", {"alpha"}},
};

// Returns the operator and the attributes of the node's activation. The operator is empty if the
// node has none.
absl::StatusOr<Node> TakeFusedActivation(Lowering& lowering) {
  Node activation = {.op = lowering.Take<std::string>("activation", "")};
  if (activation.op.empty()) return activation;
  const auto* known = std::ranges::find(kFusedActivations, activation.op, &FusedActivation::op);
  if (known == std::end(kFusedActivations)) {
    return Unsupported("its activation ", Quoted(activation.op), " is unsupported");
  }
  const auto listed = lowering.Take<std::vector<float>>("activation_params", {});
  size_t count = 0;
  for (const std::string_view parameter : known->parameters) {
    if (parameter.empty()) break;
    const auto* named = lowering.Take<float>("activation_" + std::string(parameter));
    if (named != nullptr) activation.attributes.Set(parameter, *named);
    if (count < listed.size()) activation.attributes.Set(parameter, listed[count]);
    ++count;
  }
  if (!listed.empty() && listed.size() != count) {
    return Invalid("it has ", listed.size(), " activation_params, expected ", count);
  }
  return activation;
}

Lowering::Outputs Activated(Lowering& lowering, const Node& activation, ValueId value) {
  if (activation.op.empty()) return std::vector{value};
  return std::vector{lowering.Op(activation.op, {value}, activation.attributes)};
}

Lowering::Outputs LowerFusedGemm(Lowering& lowering) {
  GRUVE_ASSIGN_OR_RETURN(const Node activation, TakeFusedActivation(lowering));
  return Activated(lowering, activation, lowering.Main("Gemm", lowering.node().inputs));
}

// The fourth input is added before the activation.
Lowering::Outputs LowerFusedConv(Lowering& lowering) {
  GRUVE_ASSIGN_OR_RETURN(const Node activation, TakeFusedActivation(lowering));
  const ValueId y =
      lowering.Main("Conv", {lowering.input(0), lowering.input(1), lowering.input(2)});
  return Activated(lowering, activation, lowering.Plus(y, lowering.input(3)));
}

Lowering::Outputs LowerFusedMatMul(Lowering& lowering) {
  std::vector<ValueId> factors = lowering.node().inputs;
  for (const int index : {0, 1}) {
    const std::string letter = index == 0 ? "A" : "B";
    if (lowering.Take<int64_t>("transBatch" + letter, 0) != 0) {
      factors[index] = lowering.MoveAxis(factors[index], 0, -2);
    }
    if (lowering.Take<int64_t>("trans" + letter, 0) != 0) {
      factors[index] = lowering.MoveAxis(factors[index], -2, -1);
    }
  }
  const float alpha = lowering.Take("alpha", 1.0F);
  const ValueId y = lowering.Main("MatMul", factors);
  return std::vector{alpha == 1 ? y : lowering.Op("Mul", {y, lowering.Scalar(alpha)})};
}

Lowering::Outputs LowerBiasGelu(Lowering& lowering) {
  return std::vector{lowering.Main("Gelu", {lowering.Plus(lowering.input(0), lowering.input(1))})};
}

Lowering::Outputs LowerFastGelu(Lowering& lowering) {
  Node& gelu = lowering.MainNode("Gelu", {lowering.Plus(lowering.input(0), lowering.input(1))}, 1);
  gelu.attributes.Set("approximate", std::string("tanh"));
  return gelu.outputs;
}

Lowering::Outputs LowerQuickGelu(Lowering& lowering) {
  const ValueId x = lowering.input(0);
  const float alpha = lowering.Take("alpha", 1.702F);
  const ValueId scaled = alpha == 1 ? x : lowering.Op("Mul", {x, lowering.Scalar(alpha)});
  return std::vector{lowering.Op("Mul", {x, lowering.Main("Sigmoid", {scaled})})};
}

Lowering::Outputs LowerSimplifiedNorm(Lowering& lowering) {
  return std::vector{lowering.Main("RMSNormalization", lowering.node().inputs)};
}

// The inputs are the two terms, the norm's `parameter_count` parameters, and a bias. The fourth
// output is the sum.
Lowering::Outputs LowerSkipNorm(Lowering& lowering, const char* op, int parameter_count,
                                size_t output_count) {
  const ValueId sum = lowering.Plus(lowering.Plus(lowering.input(0), lowering.input(1)),
                                    lowering.input(2 + parameter_count));
  std::vector<ValueId> inputs = {sum};
  for (int index = 0; index < parameter_count; ++index) inputs.push_back(lowering.input(2 + index));
  Node& norm = lowering.MainNode(op, inputs, output_count);
  if (!norm.attributes.Has("epsilon")) norm.attributes.Set("epsilon", 1e-12F);
  std::vector<ValueId> outputs = norm.outputs;
  outputs.resize(3, kNoValue);
  outputs.push_back(sum);
  return outputs;
}

}  // namespace

constexpr std::initializer_list<Lowering::Rule> kFusedOperatorRules = {
    {"com.microsoft.FusedGemm", LowerFusedGemm, 2, 3},
    {"com.microsoft.FusedConv", LowerFusedConv, 2, 4},
    {"com.microsoft.FusedMatMul", LowerFusedMatMul, 2, 2},
    {"com.microsoft.TransposeMatMul", LowerFusedMatMul, 2, 2},
    {"com.microsoft.Gelu", LowerBiasGelu},
    {"com.microsoft.BiasGelu", LowerBiasGelu, 2, 2},
    {"com.microsoft.FastGelu", LowerFastGelu, 1, 2},
    {"com.microsoft.QuickGelu", LowerQuickGelu},
    // ONNX Runtime puts this one in the standard domain.
    {"SimplifiedLayerNormalization", LowerSimplifiedNorm, 2, 2},
    {"com.microsoft.SkipLayerNormalization",
     [](Lowering& lowering) { return LowerSkipNorm(lowering, "LayerNormalization", 2, 3); }, 3, 5},
    {"com.microsoft.SkipSimplifiedLayerNormalization",
     [](Lowering& lowering) { return LowerSkipNorm(lowering, "RMSNormalization", 1, 1); }, 3, 4},
};

}  // namespace gruve
