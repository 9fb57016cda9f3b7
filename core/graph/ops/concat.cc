#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

absl::Status PlanConcat(OpContext& context) {
  const Value& first = context.input(0);
  if (!context.attributes().Has("axis")) return Malformed("its attribute \"axis\" is missing");
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         ResolveAxis(context.attributes().Int("axis", 0), first.rank()));
  Shape shape = first.shape();
  shape[axis] = 0;
  for (int index = 0; index < context.input_count(); ++index) {
    const Value& part = context.input(index);
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, first.type));
    if (part.rank() != first.rank() ||
        !part.dims.Without(axis).Conforms(first.dims.Without(axis))) {
      return Invalid("cannot join ", ShapeToString(first.shape()), " and ",
                     ShapeToString(part.shape()), " along axis ", axis);
    }
    shape[axis] = std::min(shape[axis] + part.size(axis), Dims::kMaxElements + 1);
  }

  const bool alone = context.input_count() == 1;
  GRUVE_ASSIGN_OR_RETURN(const Value out,
                         alone ? first : context.NewTemporaryLikeInputs(first.type, shape));
  int64_t start = 0;
  for (int index = 0; index < context.input_count(); ++index) {
    const Value& part = context.input(index);
    const int64_t count = part.size(axis);
    context.KeepAxes(index, 0, axis);
    context.KeepAxes(index, axis + 1, first.rank());
    context.DeclareAxis({.input = index,
                         .axis = axis,
                         .kind = AxisUse::Kind::kConcat,
                         .output_axis = axis,
                         .before = start,
                         .after = shape[axis] - start - count});
    if (!alone) GRUVE_RETURN_IF_ERROR(context.EmitCopy(part, out.Slice(axis, start, count)));
    start += count;
  }
  return context.SetOutput(0, out);
}

}  // namespace

constexpr std::initializer_list<Operator> kConcatOperators = {
    {"Concat", PlanConcat, 1, Operator::kAny, "axis:i", {}, /*moved_inputs=*/InputSet::All()}};

}  // namespace gruve
