#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

absl::Status PlanCastTo(OpContext& context, DataType type) {
  const Value& x = context.input(0);
  context.KeepAxes(0, 0, x.rank());
  GRUVE_ASSIGN_OR_RETURN(const Value y, x.type == type ? x : context.Packed(x, type));
  return context.SetOutput(0, y);
}

absl::Status PlanCast(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromOnnx(context.attributes().Int("to", 0)));
  return PlanCastTo(context, type);
}

absl::Status PlanIdentity(OpContext& context) { return PlanCastTo(context, context.input(0).type); }

absl::Status PlanCastLike(OpContext& context) { return PlanCastTo(context, context.input(1).type); }

absl::Status PlanDropout(OpContext& context) {
  if (context.input(2).is_present()) {
    GRUVE_ASSIGN_OR_RETURN(const Shape training, context.Ints(2));
    if (training != Shape{0}) {
      return Unsupported("training_mode is unsupported: export the model in eval mode");
    }
  }
  const Value& x = context.input(0);
  if (context.WantsOutput(1)) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor kept,
                           Ones({}, context.node().opset < 10 ? x.type : DataType::kBool));
    GRUVE_RETURN_IF_ERROR(context.SetOutput(
        1, Value::Constant(kept.View(kept.dims().BroadcastTo(x.shape()).value_or(Dims())))));
  }
  return PlanIdentity(context);
}

}  // namespace

// saturate and round_mode matter only to 8-bit floats, which are refused by type.
constexpr std::initializer_list<Operator> kCastOperators = {
    {"Cast", PlanCast, 1, 1, "to:i saturate:i round_mode:s", {}, /*moved_inputs=*/{0}},
    {"CastLike", PlanCastLike, 2, 2, "saturate:i round_mode:s"},
    {.name = "Identity", .plan = PlanIdentity, .moved_inputs = {0}},
    {"Dropout",
     PlanDropout,
     1,
     3,
     "ratio:f seed:i",
     /*shape_inputs=*/{2},
     {},
     {},
     /*max_outputs=*/2},
};

}  // namespace gruve
