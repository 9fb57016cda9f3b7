#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Combines any number of inputs, from the left.
absl::Status PlanArithmetic(OpContext& context, TensorArithmetic apply) {
  const DataType type = context.input(0).type;
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  Shape shape;
  for (int index = 0; index < context.input_count(); ++index) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, type));
    GRUVE_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, context.input(index).shape()));
  }
  const int rank = static_cast<int>(shape.size());
  for (int index = 0; index < context.input_count(); ++index) {
    context.KeepBroadcastAxes(index, rank);
  }
  if (context.input_count() == 1) return context.SetOutput(0, context.input(0));

  GRUVE_ASSIGN_OR_RETURN(const Value out, context.NewTemporaryLikeInputs(type, shape));
  for (int index = 1; index < context.input_count(); ++index) {
    GRUVE_RETURN_IF_ERROR(EmitArithmetic(context, apply, index == 1 ? context.input(0) : out,
                                         context.input(index), out,
                                         index > 1 ? static_cast<double>(out.element_count()) : 0));
  }
  return context.SetOutput(0, out);
}

}  // namespace

constexpr std::initializer_list<Operator> kArithmeticOperators = {
    {"Add", [](OpContext& context) { return PlanArithmetic(context, Add); }, 2, 2},
    {"Sub", [](OpContext& context) { return PlanArithmetic(context, Sub); }, 2, 2},
    {"Mul", [](OpContext& context) { return PlanArithmetic(context, Multiply); }, 2, 2},
    {"Div", [](OpContext& context) { return PlanArithmetic(context, Div); }, 2, 2},
    {"Sum", [](OpContext& context) { return PlanArithmetic(context, Add); }, 1, Operator::kAny},
    {"Min", [](OpContext& context) { return PlanArithmetic(context, Min); }, 1, Operator::kAny},
    {"Max", [](OpContext& context) { return PlanArithmetic(context, Max); }, 1, Operator::kAny},
};

}  // namespace gruve
