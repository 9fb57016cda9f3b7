// Activation layers, and the activations that other layers name in their settings.

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

constexpr std::pair<std::string_view, SimpleActivation> kSimpleActivations[] = {
    {"linear", {"Affine", 1, 0}},
    {"relu", {"Relu"}},
    {"tanh", {"Tanh"}},
    {"sigmoid", {"Sigmoid"}},
    {"leaky_relu", {"LeakyRelu", 0.2F}},
    {"elu", {"Elu", 1}},
    {"softplus", {"Softplus"}},
    {"softsign", {"Softsign"}},
};

using Function = ValueId (*)(Call&, ValueId);

ValueId Swish(Call& call, ValueId x) { return call.Op("Mul", {x, call.Op("Sigmoid", {x})}); }

ValueId HardSwish(Call& call, ValueId x) {
  return call.Op("Mul", {x, call.Op("HardSigmoid", {x}, {{"alpha", 1.0F / 6}})});
}

ValueId LastAxisSoftmax(Call& call, ValueId x) { return call.Op("Softmax", {x}); }

constexpr std::pair<std::string_view, Function> kOtherActivations[] = {
    {"softmax", LastAxisSoftmax},
    {"softmax_v2", LastAxisSoftmax},
    {"log_softmax", [](Call& call, ValueId x) { return call.Op("LogSoftmax", {x}); }},
    {"exponential", [](Call& call, ValueId x) { return call.Op("Exp", {x}); }},
    {"gelu", [](Call& call, ValueId x) { return call.Op("Gelu", {x}); }},
    {"selu", [](Call& call, ValueId x) { return call.Op("Selu", {x}); }},
    {"swish", Swish},
    {"silu", Swish},
    {"hard_swish", HardSwish},
    {"hard_silu", HardSwish},
    {"relu6",
     [](Call& call, ValueId x) {
       return call.Op("Min", {call.Op("Relu", {x}), call.Scalar(6)});
     }},
    {"mish",
     [](Call& call, ValueId x) {
       return call.Op("Mul", {x, call.Op("Tanh", {call.Op("Softplus", {x})})});
     }},
};

Function FindOtherActivation(std::string_view name) {
  for (const auto& [known, function] : kOtherActivations) {
    if (known == name) return function;
  }
  return nullptr;
}

absl::Status ReturnWithAlpha(Call& call, const char* op, float alpha) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  return call.Return(x.With(call.Op(op, {x.value}, {{"alpha", alpha}})));
}

}  // namespace

std::optional<SimpleActivation> FindSimpleActivation(std::string_view name, Version version) {
  if (name == "hard_sigmoid") return {{"HardSigmoid", version.hard_sigmoid_slope(), 0.5F}};
  for (const auto& [known, activation] : kSimpleActivations) {
    if (known == name) return activation;
  }
  return std::nullopt;
}

bool IsActivation(std::string_view name) {
  return FindSimpleActivation(name, {}) || FindOtherActivation(name) != nullptr;
}

bool IsActivationLayer(const Json& class_name) {
  return class_name == "LeakyReLU" || class_name == "ReLU" || class_name == "ELU";
}

absl::Status ReturnActivated(Call& call, const KerasTensor& tensor) {
  if (!call.layer.children.empty()) {
    GRUVE_ASSIGN_OR_RETURN(call.outputs, CallLayer(call.build, call.layer.children[0], {tensor}));
    return absl::OkStatus();
  }
  const std::string name = call.layer.String("activation", "linear");
  if (name == "linear") return call.Return(tensor);
  if (name == "gelu" && !call.version().has_gelu()) {
    return Unsupported(
        "its activation \"gelu\" is a custom function, since Keras had none before 2.4");
  }
  const std::optional<SimpleActivation> simple = FindSimpleActivation(name, call.build.version);
  if (!simple) return call.Return(tensor.With(FindOtherActivation(name)(call, tensor.value)));
  Attributes attributes;
  if (simple->alpha) attributes.Set("alpha", *simple->alpha);
  if (simple->beta) attributes.Set("beta", *simple->beta);
  return call.Return(tensor.With(call.Op(simple->op, {tensor.value}, std::move(attributes))));
}

ValueId MaskedSoftmax(Call& call, ValueId scores, int64_t axis, ValueId mask,
                      SoftmaxMasking masking) {
  const Attributes along = {{"axis", axis}};
  if (mask == kNoValue) return call.Op("Softmax", {scores}, along);
  ValueId lowered = call.Scalar(-1e9);
  if (masking == SoftmaxMasking::kSubtract) lowered = call.Op("Add", {scores, lowered});
  const ValueId weights = call.Op("Softmax", {call.Op("Where", {mask, scores, lowered})}, along);
  if (masking != SoftmaxMasking::kZero) return weights;
  return call.Op("Where", {mask, weights, call.Scalar(0)});
}

absl::Status BuildActivation(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  return ReturnActivated(call, x);
}

absl::Status BuildLeakyRelu(Call& call) {
  const Layer& layer = call.layer;
  return ReturnWithAlpha(call, "LeakyRelu",
                         layer.Float("negative_slope", layer.Float("alpha", 0.3F)));
}

absl::Status BuildElu(Call& call) {
  return ReturnWithAlpha(call, "Elu", call.layer.Float("alpha", 1));
}

absl::Status BuildThresholdedRelu(Call& call) {
  return ReturnWithAlpha(call, "ThresholdedRelu", call.layer.Float("theta", 1));
}

absl::Status BuildRelu(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  const float threshold = call.layer.Float("threshold", 0);
  const float slope = call.layer.Float("negative_slope", 0);
  ValueId y = threshold == 0 ? call.Op("Relu", {x.value})
                             : call.Op("ThresholdedRelu", {x.value}, {{"alpha", threshold}});
  if (!call.layer.Setting("max_value").is_null()) {
    y = call.Op("Clip", {y, call.Scalar(0), call.Scalar(call.layer.Float("max_value", 0))});
  }
  if (slope != 0) {
    const ValueId below = call.Op("Relu", {call.Op("Sub", {call.Scalar(threshold), x.value})});
    y = call.Op("Sub", {y, call.Op("Mul", {below, call.Scalar(slope)})});
  }
  return call.Return(call.version().relu_layer_drops_mask() ? KerasTensor{y, x.rank} : x.With(y));
}

absl::Status BuildPRelu(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input(2));
  GRUVE_ASSIGN_OR_RETURN(const ValueId slope, call.Weight(0, Shape(x.rank - 1, Axis::kFree)));
  call.build.needs_declared_length |= x.rank > 2 && call.layer.weights[0].size(0) > 1;
  return call.Return(x.With(call.Op("PRelu", {x.value, slope})));
}

absl::Status BuildSoftmax(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, call.Input());
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, SortedAxes(call.layer.Ints("axis", {-1}), x.rank));
  if (axes.size() > 1) return Unsupported("a softmax over several axes is unsupported");
  // Keras aligns a mask of lower rank with the last axes, which would match batch against time.
  if (x.has_mask() && x.mask_rank != x.rank) {
    return Unsupported("its mask has ", x.mask_rank, " axes and its input ", x.rank,
                       ", which Keras does not line up frame by frame");
  }
  const SoftmaxMasking masking =
      call.version().softmax_masking(call.layer.Bool("robust_masking", false));
  return call.Return(x.With(MaskedSoftmax(call, x.value, axes[0], x.mask, masking)));
}

}  // namespace gruve::keras
