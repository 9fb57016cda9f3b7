#include <algorithm>
#include <cmath>
#include <numeric>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// In place, on consecutive runs of `length` values. `spare` is as long as `values`.
void SoftmaxRuns(std::span<float> values, int64_t length, bool logarithm, std::span<float> spare) {
  for (size_t start = 0; start < values.size(); start += length) {
    const std::span<float> run = values.subspan(start, length);
    const float largest = *std::ranges::max_element(run);
    for (float& value : run) value -= largest;
  }
  const std::span<float> powers = logarithm ? spare : values;
  Activate({Activation::Kind::kExp}, values, powers);
  for (size_t start = 0; start < values.size(); start += length) {
    const auto first = powers.begin() + static_cast<int64_t>(start);
    const double total = std::accumulate(first, first + length, 0.0);
    const auto sum = static_cast<float>(total);
    // A total just above 1 would round to 1, and lose the likeliest class's logarithm.
    const float log_sum = logarithm ? static_cast<float>(std::log(total)) : 0;
    for (float& value : values.subspan(start, length)) {
      value = logarithm ? value - log_sum : value / sum;
    }
  }
}

absl::Status PlanSoftmax(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  const Value& x = context.input(0);
  const bool logarithm = context.node().op == "LogSoftmax";
  // Before opset 13 it ran over all the axes from `axis` on.
  const bool one_axis = context.node().opset >= 13;
  GRUVE_ASSIGN_OR_RETURN(
      const int axis, ResolveAxis(context.attributes().Int("axis", one_axis ? -1 : 1), x.rank()));
  const int end = one_axis ? axis + 1 : x.rank();
  const int64_t length = x.dims.CountBetween(axis, end);
  context.KeepAxes(0, 0, axis);
  context.KeepAxes(0, end, x.rank());

  // The output is laid out with the summed axis innermost.
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  if (one_axis) std::swap(order[axis], order.back());
  const Value from = x.Transposed(order);
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewTemporary(x.type, from.shape()));
  GRUVE_ASSIGN_OR_RETURN(const Value spare,
                         logarithm ? context.NewTemporary(x.type, y.shape()) : y);
  GRUVE_RETURN_IF_ERROR(context.Emit([=](const Rows& rows) {
    GRUVE_RETURN_IF_ERROR(Copy(rows[from], rows[y]));
    SoftmaxRuns(rows[y].values<float>(), length, logarithm, rows[spare].values<float>());
    return absl::OkStatus();
  }));
  return context.SetOutput(0, y.Transposed(order));
}

}  // namespace

constexpr std::initializer_list<Operator> kSoftmaxOperators = {
    {"Softmax", PlanSoftmax, 1, 1, "axis:i"},
    {"LogSoftmax", PlanSoftmax, 1, 1, "axis:i"},
};

}  // namespace gruve
