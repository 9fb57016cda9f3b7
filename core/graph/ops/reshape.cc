#include <algorithm>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

absl::Status SetReshapedOutput(OpContext& context, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Value out, context.Reshaped(context.input(0), shape));
  context.DeclareAxis({.kind = AxisUse::Kind::kReshape});
  return context.SetOutput(0, out);
}

absl::Status PlanReshape(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Shape asked, context.Ints(1));
  Shape shape = asked;
  if (context.attributes().Int("allowzero", 0) == 0) {
    for (int axis = 0; axis < std::min<int64_t>(std::ssize(shape), x.rank()); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.size(axis);
    }
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    GRUVE_ASSIGN_OR_RETURN(const Dims known, Dims::Packed(shape));
    if (known.element_count() == 0 || x.element_count() % known.element_count() != 0) {
      return Invalid("cannot reshape ", ShapeToString(x.shape()), " to ", ShapeToString(asked));
    }
    *open = x.element_count() / known.element_count();
  }
  return SetReshapedOutput(context, shape);
}

absl::Status PlanFlatten(OpContext& context) {
  const Value& x = context.input(0);
  const int64_t given = context.attributes().Int("axis", 1);
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         given == x.rank() ? x.rank() : ResolveAxis(given, x.rank()));
  return SetReshapedOutput(context,
                           {x.dims.CountBetween(0, axis), x.dims.CountBetween(axis, x.rank())});
}

absl::Status PlanSqueeze(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> given, context.IntsOf("axes", 1));
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, ResolveAxes(given.value_or(Shape()), x.rank()));
  Dims dims = x.dims;
  int dropped = 0;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axes.empty() ? x.size(axis) != 1 : std::ranges::count(axes, axis) == 0) {
      context.KeepAxes(0, axis, axis + 1, -dropped);
      continue;
    }
    if (x.size(axis) != 1) {
      return Invalid("cannot squeeze axis ", axis, " of ", ShapeToString(x.shape()));
    }
    context.DeclareAxis({.axis = axis, .kind = AxisUse::Kind::kSlice});
    dims = dims.Without(axis - dropped++);
  }
  return context.SetOutput(0, x.View(dims));
}

absl::Status PlanUnsqueeze(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> given, context.IntsOf("axes", 1));
  if (!given) return Malformed("its axes are missing");
  if (x.rank() + given->size() > Dims::kMaxRank) return context.SetOutput(0, {});
  const int rank = x.rank() + static_cast<int>(given->size());
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, ResolveAxes(*given, rank));
  Dims dims = x.dims;
  int added = 0;
  for (int axis = 0; axis < rank; ++axis) {
    if (std::ranges::count(axes, axis) > 0) {
      dims = dims.Inserted(axis, 1, 1);
      ++added;
    } else {
      context.KeepAxes(0, axis - added, axis - added + 1, added);
    }
  }
  return context.SetOutput(0, x.View(dims));
}

}  // namespace

constexpr std::initializer_list<Operator> kReshapeOperators = {
    {"Reshape", PlanReshape, 2, 2, "allowzero:i", /*shape_inputs=*/{1}, /*moved_inputs=*/{0}},
    {"Flatten", PlanFlatten, 1, 1, "axis:i", {}, /*moved_inputs=*/{0}},
    {"Squeeze", PlanSqueeze, 1, 2, "axes:I", /*shape_inputs=*/{1}, /*moved_inputs=*/{0}},
    {"Unsqueeze", PlanUnsqueeze, 1, 2, "axes:I", /*shape_inputs=*/{1}, /*moved_inputs=*/{0}},
};

}  // namespace gruve
