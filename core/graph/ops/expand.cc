#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// The output is a view with strides of 0, so it takes no memory.
absl::Status SetBroadcastOutput(OpContext& context, const Value& value, const Shape& shape) {
  GRUVE_RETURN_IF_ERROR(Dims::Packed(shape).status());
  return context.SetOutput(0, value.View(value.dims.BroadcastTo(shape).value_or(Dims())));
}

absl::Status PlanExpand(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Shape asked, context.Ints(1));
  GRUVE_ASSIGN_OR_RETURN(const Shape shape, BroadcastShapes(x.shape(), asked));
  context.KeepBroadcastAxes(0, static_cast<int>(shape.size()));
  return SetBroadcastOutput(context, x, shape);
}

absl::Status PlanConstantOfShape(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(const Shape shape, context.Ints(0));
  const auto* given = context.attributes().Get<Tensor>("value");
  GRUVE_ASSIGN_OR_RETURN(const Tensor fill, given != nullptr ? *given : Zeros({1}));
  if (fill.element_count() != 1) {
    return Malformed("its value is ", fill.Describe(), ", expected one element");
  }
  return SetBroadcastOutput(context, Value::Constant(fill.View(Dims::Scalar())), shape);
}

absl::StatusOr<Value> RepeatAxis(OpContext& context, const Value& x, int axis, int64_t repeats) {
  Shape shape = x.shape();
  shape[axis] *= repeats;
  GRUVE_ASSIGN_OR_RETURN(Value y, context.NewTemporary(x.type, shape));
  const int64_t size = x.size(axis);
  const int64_t stride = y.dims.stride(axis);
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(
      x.View(x.dims.Inserted(axis, repeats, 0)),
      y.View(y.dims.With(axis, size, stride).Inserted(axis, repeats, size * stride))));
  return y;
}

absl::Status PlanTile(OpContext& context) {
  Value y = context.input(0);
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(1, {y.rank()}, "its list of repeats"));
  GRUVE_ASSIGN_OR_RETURN(const Shape repeats, context.Ints(1));
  Shape shape = y.shape();
  for (int axis = 0; axis < y.rank(); ++axis) {
    if (repeats[axis] < 0 ||
        repeats[axis] > Dims::kMaxElements / std::max<int64_t>(shape[axis], 1)) {
      return Invalid("cannot repeat an axis of size ", shape[axis], " ", repeats[axis], " times");
    }
    shape[axis] *= repeats[axis];
    if (repeats[axis] == 1) {
      context.KeepAxes(0, axis, axis + 1);
    } else if (y.size(axis) != 1) {
      GRUVE_ASSIGN_OR_RETURN(y, RepeatAxis(context, y, axis, repeats[axis]));
    }
  }
  return SetBroadcastOutput(context, y, shape);
}

}  // namespace

constexpr std::initializer_list<Operator> kExpandOperators = {
    {"Expand", PlanExpand, 2, 2, "", /*shape_inputs=*/{1}, /*moved_inputs=*/{0}},
    {"Tile", PlanTile, 2, 2, "", /*shape_inputs=*/{1}},
    {"ConstantOfShape", PlanConstantOfShape, 1, 1, "value:t", /*shape_inputs=*/{0}},
};

}  // namespace gruve
