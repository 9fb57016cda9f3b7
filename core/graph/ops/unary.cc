#include <algorithm>
#include <cmath>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

template <typename Function>
absl::Status PlanOfFloats(OpContext& context, Function function) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewBroadcastOutput(context, DataType::kFloat32));
  return EmitMap<float, float>(context, y, {context.input(0)}, function);
}

// These functions cost more than an indirect call does, so they share one kernel.
template <float (*kFunction)(float)>
absl::Status PlanFloatFunction(OpContext& context) {
  return PlanOfFloats(context, kFunction);
}

absl::Status PlanOfNumbers(OpContext& context, float (*of_float)(float),
                           int64_t (*of_integer)(int64_t)) {
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  const Value& x = context.input(0);
  if (x.type == DataType::kFloat32) return PlanOfFloats(context, of_float);
  GRUVE_ASSIGN_OR_RETURN(const Value wide, AsType(context, x, DataType::kInt64));
  GRUVE_ASSIGN_OR_RETURN(Value y, NewBroadcastOutput(context, DataType::kInt64));
  GRUVE_RETURN_IF_ERROR((EmitMap<int64_t, int64_t>(context, y, {wide}, of_integer)));
  GRUVE_ASSIGN_OR_RETURN(y, AsType(context, y, x.type));
  return context.SetOutput(0, y);
}

int64_t WrappingNegation(int64_t x) { return static_cast<int64_t>(0 - static_cast<uint64_t>(x)); }

absl::Status PlanNeg(OpContext& context) {
  return PlanOfNumbers(
      context, [](float x) { return -x; }, WrappingNegation);
}

absl::Status PlanAbs(OpContext& context) {
  return PlanOfNumbers(
      context, [](float x) { return std::abs(x); },
      [](int64_t x) { return x < 0 ? WrappingNegation(x) : x; });
}

absl::Status PlanSign(OpContext& context) {
  return PlanOfNumbers(
      context, [](float x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0F, x); },
      [](int64_t x) { return std::clamp<int64_t>(x, -1, 1); });
}

absl::Status PlanSelu(OpContext& context) {
  const float alpha = context.attributes().Float("alpha", 1.6732632F);
  const float gamma = context.attributes().Float("gamma", 1.050701F);
  return PlanOfFloats(context,
                      [=](float x) { return gamma * (x > 0 ? x : alpha * std::expm1(x)); });
}

absl::Status PlanCelu(OpContext& context) {
  const float alpha = context.attributes().Float("alpha", 1);
  return PlanOfFloats(context, [=](float x) { return x > 0 ? x : alpha * std::expm1(x / alpha); });
}

absl::Status PlanSwish(OpContext& context) {
  const float alpha = context.attributes().Float("alpha", 1);
  return PlanOfFloats(context, [=](float x) { return x / (1 + std::exp(-alpha * x)); });
}

float ReciprocalOf(float x) { return 1 / x; }
float HardSwishOf(float x) { return x * std::clamp(x / 6 + 0.5F, 0.0F, 1.0F); }
float MishOf(float x) { return x * std::tanh(std::log1p(std::exp(x))); }

}  // namespace

constexpr std::initializer_list<Operator> kUnaryOperators = {
    {"Abs", PlanAbs},
    {"Neg", PlanNeg},
    {"Sign", PlanSign},
    {"Reciprocal", PlanFloatFunction<ReciprocalOf>},
    {"Floor", PlanFloatFunction<floorf>},
    {"Ceil", PlanFloatFunction<ceilf>},
    {"Round", PlanFloatFunction<nearbyintf>},
    {"Sin", PlanFloatFunction<sinf>},
    {"Cos", PlanFloatFunction<cosf>},
    {"Atan", PlanFloatFunction<atanf>},
    {"HardSwish", PlanFloatFunction<HardSwishOf>},
    {"Mish", PlanFloatFunction<MishOf>},
    {"Selu", PlanSelu, 1, 1, "alpha:f gamma:f"},
    {"Celu", PlanCelu, 1, 1, "alpha:f"},
    {"Swish", PlanSwish, 1, 1, "alpha:f"},
};

}  // namespace gruve
