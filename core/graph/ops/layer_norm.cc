#include <algorithm>
#include <tuple>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/float_kernels.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Standardizes over the axes from `axis` on, then scales and shifts.
absl::Status PlanNormalization(OpContext& context, int axis, const Value& scale,
                               const Value& bias) {
  for (int index = 0; index < 3; ++index) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, DataType::kFloat32));
  }
  GRUVE_ASSIGN_OR_RETURN(const Value x, context.Packed(context.input(0)));
  Shape shape = x.shape();
  for (const Value* term : {&scale, &bias}) {
    if (term->is_present() && !term->dims.BroadcastTo(shape)) {
      return Invalid("a parameter of shape ", ShapeToString(term->shape()),
                     " does not fit its input ", ShapeToString(shape));
    }
  }
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(0, x.type, shape));
  std::fill(shape.begin() + axis, shape.end(), 1);
  GRUVE_ASSIGN_OR_RETURN(const Value means, context.NewOutput(1, x.type, shape));
  GRUVE_ASSIGN_OR_RETURN(const Value factors, context.NewOutput(2, x.type, shape));
  context.KeepAxes(0, 0, axis);

  const int64_t length = x.dims.CountBetween(axis, x.rank());
  const float epsilon = context.attributes().Float("epsilon", 1e-5F);
  const bool centred = context.node().op != "RMSNormalization";
  return context.Emit(
      [=, scale = OpContext::WithRank(scale, x.rank()), bias = OpContext::WithRank(bias, x.rank()),
       runs = means.element_count()](const Rows& rows) {
        for (int64_t row = 0; row < rows.count(); ++row) {
          const std::span in(rows.Data<const float>(x, row), runs * length);
          auto* out = rows.Data<float>(y, row);
          for (int64_t run = 0; run < runs; ++run) {
            std::tie(rows.Data<float>(means, row)[run], rows.Data<float>(factors, row)[run]) =
                Standardize(in.subspan(run * length, length), out + run * length, epsilon, centred);
          }
        }
        GRUVE_RETURN_IF_ERROR(Multiply(rows[y], rows[scale], rows[y]));
        return bias.is_present() ? Add(rows[y], rows[bias], rows[y]) : absl::OkStatus();
      },
      4 * static_cast<double>(y.element_count()));
}

absl::Status PlanLayerNorm(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(
      const int axis, ResolveAxis(context.attributes().Int("axis", -1), context.input(0).rank()));
  return PlanNormalization(context, axis, context.input(1), context.input(2));
}

absl::Status PlanInstanceNorm(OpContext& context) {
  const Value& x = context.input(0);
  if (x.rank() < 3) return Invalid("its input is ", x.Describe(), ", expected at least 3 axes");
  Shape along_channels(x.rank(), 1);
  along_channels[1] = x.size(1);
  GRUVE_ASSIGN_OR_RETURN(const Value scale, context.Reshaped(context.input(1), along_channels));
  GRUVE_ASSIGN_OR_RETURN(const Value bias, context.Reshaped(context.input(2), along_channels));
  return PlanNormalization(context, 2, scale, bias);
}

}  // namespace

// stash_type asks for a minimum precision, which the float64 sums always meet.
constexpr std::initializer_list<Operator> kLayerNormOperators = {
    {.name = "LayerNormalization",
     .plan = PlanLayerNorm,
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "axis:i epsilon:f stash_type:i",
     .max_outputs = 3},
    {"RMSNormalization", PlanLayerNorm, 2, 2, "axis:i epsilon:f stash_type:i"},
    {"InstanceNormalization", PlanInstanceNorm, 3, 3, "epsilon:f"},
};

}  // namespace gruve
