#include <algorithm>
#include <tuple>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/float_kernels.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Computes the terms of y = x * factor + shift, where factor = scale / sqrt(variance + epsilon) and
// shift = bias - mean * factor. Each argument is [rows,channels].
absl::Status FindNormTerms(const Tensor& scale, const Tensor& bias, const Tensor& mean,
                           const Tensor& variance, float epsilon, const Tensor& factor,
                           const Tensor& shift) {
  GRUVE_RETURN_IF_ERROR(Add(variance, epsilon, factor));
  Activate({Activation::Kind::kSqrt}, factor.values<const float>(), factor.values<float>());
  GRUVE_RETURN_IF_ERROR(Div(scale, factor, factor));
  GRUVE_RETURN_IF_ERROR(Multiply(mean, factor, shift));
  return Sub(bias, shift, shift);
}

struct NormTerms {
  Value factor;
  Value shift;
};

absl::StatusOr<NormTerms> PlanNormTerms(OpContext& context, int64_t channels) {
  const float epsilon = context.attributes().Float("epsilon", 1e-5F);
  const std::array<Value, 4> given = {context.input(1), context.input(2), context.input(3),
                                      context.input(4)};
  if (context.AreWeights({1, 2, 3, 4})) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor terms, Tensor::Allocate(DataType::kFloat32, {2, channels}));
    GRUVE_RETURN_IF_ERROR(FindNormTerms(given[0].constant(), given[1].constant(),
                                        given[2].constant(), given[3].constant(), epsilon,
                                        terms.At(0), terms.At(1)));
    return NormTerms{Value::Constant(terms.At(0)), Value::Constant(terms.At(1))};
  }
  NormTerms terms;
  GRUVE_ASSIGN_OR_RETURN(terms.factor, context.NewTemporary(DataType::kFloat32, {channels}));
  GRUVE_ASSIGN_OR_RETURN(terms.shift, context.NewTemporary(DataType::kFloat32, {channels}));
  GRUVE_RETURN_IF_ERROR(context.Emit([given, epsilon, terms](const Rows& rows) {
    return FindNormTerms(rows[given[0]], rows[given[1]], rows[given[2]], rows[given[3]], epsilon,
                         rows[terms.factor], rows[terms.shift]);
  }));
  return terms;
}

absl::Status PlanBatchNorm(OpContext& context) {
  if (context.attributes().Int("training_mode", 0) != 0) {
    return Unsupported("training_mode=1 is unsupported: export the model in eval mode");
  }
  if (context.attributes().Int("spatial", 1) != 1) return Unsupported("spatial=0 is unsupported");
  const Value& x = context.input(0);
  if (x.rank() < 2) return Invalid("its input is ", x.Describe(), ", expected at least 2 axes");
  const int64_t channels = x.size(1);
  for (int index = 0; index < 5; ++index) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, DataType::kFloat32));
    if (index > 0) GRUVE_RETURN_IF_ERROR(context.ExpectShape(index, {channels}, "a parameter"));
  }
  GRUVE_ASSIGN_OR_RETURN(const NormTerms terms, PlanNormTerms(context, channels));
  Shape along_channels(x.rank(), 1);
  along_channels[1] = channels;
  GRUVE_ASSIGN_OR_RETURN(const Value factor, context.Reshaped(terms.factor, along_channels));
  GRUVE_ASSIGN_OR_RETURN(const Value shift, context.Reshaped(terms.shift, along_channels));

  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(0, x.type, x.shape()));
  context.KeepAxes(0, 0, x.rank());
  // tf2onnx writes a layer norm as a batch norm that has a channel for each frame.
  for (int index = 1; index < 5; ++index) context.KeepAxes(index, 0, 1, 1);
  GRUVE_RETURN_IF_ERROR(context.Emit([x, factor, shift, y](const Rows& rows) {
    GRUVE_RETURN_IF_ERROR(Multiply(rows[x], rows[factor], rows[y]));
    return Add(rows[y], rows[shift], rows[y]);
  }));
  return EmitFusedActivation(context, y);
}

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

constexpr std::initializer_list<Operator> kNormalizationOperators = {
    {.name = "BatchNormalization",
     .plan = PlanBatchNorm,
     .min_inputs = 5,
     .max_inputs = 5,
     .attributes = "epsilon:f momentum:f spatial:i training_mode:i",
     .max_outputs = 5,
     .fuses_activation = true},
    // stash_type asks for a minimum precision, which the float64 sums always meet.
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
