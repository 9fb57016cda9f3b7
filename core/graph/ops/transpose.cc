#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

absl::Status PlanTranspose(OpContext& context) {
  const Value& x = context.input(0);
  Shape reversed;
  for (int axis = x.rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  const Shape given = context.attributes().Ints("perm", reversed);
  GRUVE_RETURN_IF_ERROR(context.ExpectRank(0, static_cast<int>(given.size())));
  GRUVE_ASSIGN_OR_RETURN(const Shape order, ResolveAxes(given, x.rank()));
  for (int axis = 0; axis < x.rank(); ++axis) {
    context.DeclareAxis({.axis = static_cast<int>(order[axis]), .output_axis = axis});
  }
  return context.SetOutput(0, x.Transposed(order));
}

}  // namespace

constexpr std::initializer_list<Operator> kTransposeOperators = {
    {"Transpose", PlanTranspose, 1, 1, "perm:I", {}, /*moved_inputs=*/{0}}};

}  // namespace gruve
