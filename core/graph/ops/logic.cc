#include <cmath>
#include <functional>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

// The outcomes of comparing two numbers. A NaN gives none of them.
enum Relation : uint8_t { kBelow = 1, kSame = 2, kAbove = 4 };

absl::Status PlanComparison(OpContext& context, int accepted) {
  const DataType type = context.input(0).type;
  if (type != DataType::kBool) GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, type));
  const DataType common = IsFloating(type) ? type : DataType::kInt64;
  GRUVE_ASSIGN_OR_RETURN(const Value a, AsType(context, context.input(0), common));
  GRUVE_ASSIGN_OR_RETURN(const Value b, AsType(context, context.input(1), common));
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewBroadcastOutput(context, DataType::kBool));
  const auto holds = [accepted](auto left, auto right) {
    return (accepted & ((left < right ? kBelow : 0) | (left == right ? kSame : 0) |
                        (left > right ? kAbove : 0))) != 0;
  };
  return IsFloating(type) ? EmitMap<uint8_t, float, float>(context, y, {a, b}, holds)
                          : EmitMap<uint8_t, int64_t, int64_t>(context, y, {a, b}, holds);
}

template <int kAccepted>
absl::Status PlanCompare(OpContext& context) {
  return PlanComparison(context, kAccepted);
}

// Bit 2a + b of `truths` is the result for a and b. For a unary operator, b = a.
absl::Status PlanTruthTable(OpContext& context, int truths) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kBool));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kBool));
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewBroadcastOutput(context, DataType::kBool));
  return EmitMap<uint8_t, uint8_t, uint8_t>(
      context, y, {context.input(0), context.input(context.input_count() - 1)},
      [truths](uint8_t a, uint8_t b) {
        return truths >> ((a != 0 ? 2 : 0) + (b != 0 ? 1 : 0)) & 1;
      });
}

absl::Status PlanFloatClass(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  const bool nan = context.node().op == "IsNaN";
  const bool negative = context.attributes().Int("detect_negative", 1) != 0;
  const bool positive = context.attributes().Int("detect_positive", 1) != 0;
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewBroadcastOutput(context, DataType::kBool));
  return EmitMap<uint8_t, float>(context, y, {context.input(0)}, [=](float x) {
    return nan ? std::isnan(x) : std::isinf(x) && (x < 0 ? negative : positive);
  });
}

template <typename T>
absl::Status EmitChoice(OpContext& context, const Value& y) {
  return EmitMap<T, uint8_t, T, T>(context, y,
                                   {context.input(0), context.input(1), context.input(2)},
                                   [](uint8_t first, T a, T b) { return first != 0 ? a : b; });
}

absl::Status PlanWhere(OpContext& context) {
  const DataType type = context.input(1).type;
  if (type != DataType::kBool) GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 1));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kBool));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, type));
  GRUVE_ASSIGN_OR_RETURN(const Value y, NewBroadcastOutput(context, type));
  if (type == DataType::kFloat32) return EmitChoice<float>(context, y);
  if (type == DataType::kInt64) return EmitChoice<int64_t>(context, y);
  return type == DataType::kInt32 ? EmitChoice<int32_t>(context, y)
                                  : EmitChoice<uint8_t>(context, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kLogicOperators = {
    {"Equal", PlanCompare<kSame>, 2, 2},
    {"Less", PlanCompare<kBelow>, 2, 2},
    {"LessOrEqual", PlanCompare<kBelow | kSame>, 2, 2},
    {"Greater", PlanCompare<kAbove>, 2, 2},
    {"GreaterOrEqual", PlanCompare<kAbove | kSame>, 2, 2},
    {"And", [](OpContext& context) { return PlanTruthTable(context, 0b1000); }, 2, 2},
    {"Or", [](OpContext& context) { return PlanTruthTable(context, 0b1110); }, 2, 2},
    {"Xor", [](OpContext& context) { return PlanTruthTable(context, 0b0110); }, 2, 2},
    {"Not", [](OpContext& context) { return PlanTruthTable(context, 0b0001); }},
    {"IsNaN", PlanFloatClass},
    {"IsInf", PlanFloatClass, 1, 1, "detect_negative:i detect_positive:i"},
    {"Where", PlanWhere, 3, 3},
};

}  // namespace gruve
