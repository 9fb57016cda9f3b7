#include <algorithm>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// One row's packed values are [outer,length,inner], and are summed along the middle axis.
struct RunningSum {
  int64_t outer = 0;
  int64_t length = 0;
  int64_t inner = 0;
  bool exclusive = false;
  bool reverse = false;

  // `totals` is [outer,inner]. It holds the sums to start from, and then the final ones.
  template <typename T, typename Total>
  void Apply(const T* in, T* out, Total* totals) const {
    for (int64_t block = 0; block < outer; ++block, totals += inner) {
      for (int64_t step = 0; step < length; ++step) {
        const int64_t first = (block * length + (reverse ? length - 1 - step : step)) * inner;
        for (int64_t i = 0; i < inner; ++i) {
          const Total before = totals[i];
          totals[i] += static_cast<Total>(in[first + i]);
          out[first + i] = static_cast<T>(exclusive ? before : totals[i]);
        }
      }
    }
  }
};

// Floats are totalled in float64. Integers are totalled in int64, and wrap. Beyond ONNX, a third
// input has totals to start from, and a second output has the final ones. Neither has the axis.
absl::Status PlanCumSum(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  const DataType type = context.input(0).type;
  const bool floats = type == DataType::kFloat32;
  GRUVE_ASSIGN_OR_RETURN(const Value x,
                         context.Packed(context.input(0), floats ? type : DataType::kInt64));
  GRUVE_ASSIGN_OR_RETURN(const int64_t given_axis, context.IntOr(1, 0));
  GRUVE_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given_axis, x.rank()));
  const RunningSum sum = {.outer = x.dims.CountBetween(0, axis),
                          .length = x.size(axis),
                          .inner = x.dims.CountBetween(axis + 1, x.rank()),
                          .exclusive = context.attributes().Int("exclusive", 0) != 0,
                          .reverse = context.attributes().Int("reverse", 0) != 0};
  context.KeepAxes(0, 0, axis);
  context.KeepAxes(0, axis + 1, x.rank());
  context.DeclareAxis({.axis = axis,
                       .kind = sum.reverse ? AxisUse::Kind::kMixed : AxisUse::Kind::kRunningSum,
                       .output_axis = axis,
                       .reason = sum.reverse ? "runs backward in time" : "sums along time"});

  GRUVE_ASSIGN_OR_RETURN(const Value sums, context.NewTemporary(x.type, x.shape()));
  GRUVE_ASSIGN_OR_RETURN(const Value totals,
                         context.NewTemporary(floats ? DataType::kFloat64 : DataType::kInt64,
                                              x.dims.Without(axis).Sizes()));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, totals.type));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(2, totals.shape(), "its totals"));
  GRUVE_ASSIGN_OR_RETURN(const Tensor zero, Zeros({}, totals.type));
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(
      context.input(2).is_present() ? context.input(2) : Value::Constant(zero), totals));
  if (context.WantsOutput(1)) GRUVE_RETURN_IF_ERROR(context.SetOutput(1, totals));
  GRUVE_RETURN_IF_ERROR(context.Emit([=](const Rows& rows) {
    for (int64_t row = 0; row < rows.count() && sums.element_count() > 0; ++row) {
      if (floats) {
        sum.Apply(rows.Data<float>(x, row), rows.Data<float>(sums, row),
                  rows.Data<double>(totals, row));
      } else {
        sum.Apply(rows.Data<int64_t>(x, row), rows.Data<int64_t>(sums, row),
                  rows.Data<uint64_t>(totals, row));
      }
    }
    return absl::OkStatus();
  }));
  GRUVE_ASSIGN_OR_RETURN(const Value y, AsType(context, sums, type));
  return context.SetOutput(0, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kCumulativeSumOperators = {
    {.name = "CumSum",
     .plan = PlanCumSum,
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "exclusive:i reverse:i",
     .shape_inputs = {1},
     .max_outputs = 2}};

}  // namespace gruve
