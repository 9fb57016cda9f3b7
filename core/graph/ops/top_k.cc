#include <algorithm>
#include <cmath>
#include <numeric>

#include "gruve/graph/ops/map.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

// Selects from each run of `x`, whose last axis is the one to sort. All the values are packed.
struct TopKSelection {
  Value x;
  Value values;
  Value indices;
  // Working memory, with an index for each element of a run.
  Value order;
  bool largest = true;

  // Equal values keep their order. NaN counts as the largest value, as in NumPy and PyTorch.
  template <typename T>
  void Apply(const Rows& rows, int64_t row) const {
    const int64_t length = order.size(0);
    const int64_t k = values.size(values.rank() - 1);
    const T* run = rows.Data<T>(x, row);
    int64_t* const sorted = rows.Data<int64_t>(order, row);
    const auto exceeds = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
    const auto precedes = [&](int64_t a, int64_t b) {
      if (exceeds(run[a], run[b])) return largest;
      return exceeds(run[b], run[a]) ? !largest : a < b;
    };
    for (int64_t first = 0; first < values.element_count(); first += k, run += length) {
      std::iota(sorted, sorted + length, int64_t{0});
      std::partial_sort(sorted, sorted + k, sorted + length, precedes);
      std::copy_n(sorted, k, rows.Data<int64_t>(indices, row) + first);
      std::transform(sorted, sorted + k, rows.Data<T>(values, row) + first,
                     [&](int64_t index) { return run[index]; });
    }
  }
};

// The results are always sorted, which sorted=0 also allows.
absl::Status PlanTopK(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(ExpectNumbers(context, 0));
  const Value& input = context.input(0);
  const Attributes& attributes = context.attributes();
  GRUVE_ASSIGN_OR_RETURN(const int axis, ResolveAxis(attributes.Int("axis", -1), input.rank()));
  if (!context.input(1).is_present() && !attributes.Has("k")) return Malformed("its k is missing");
  GRUVE_ASSIGN_OR_RETURN(const int64_t k, context.IntOr(1, attributes.Int("k", 0)));
  const int64_t length = input.size(axis);
  if (k < 0 || k > length) return Invalid("its k is ", k, ", expected 0 to ", length);
  context.KeepAxes(0, 0, axis);
  context.KeepAxes(0, axis + 1, input.rank());

  Shape order(input.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[axis], order.back());
  const bool floats = input.type == DataType::kFloat32;
  TopKSelection top = {.largest = attributes.Int("largest", 1) != 0};
  GRUVE_ASSIGN_OR_RETURN(
      top.x, context.Packed(input.Transposed(order), floats ? input.type : DataType::kInt64));
  Shape shape = top.x.shape();
  shape.back() = k;
  GRUVE_ASSIGN_OR_RETURN(top.values, context.NewTemporary(top.x.type, shape));
  GRUVE_ASSIGN_OR_RETURN(top.indices, context.NewTemporary(DataType::kInt64, shape));
  GRUVE_ASSIGN_OR_RETURN(top.order, context.NewTemporary(DataType::kInt64, {length}));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [top, floats](const Rows& rows) {
        for (int64_t row = 0; row < rows.count(); ++row) {
          floats ? top.Apply<float>(rows, row) : top.Apply<int64_t>(rows, row);
        }
        return absl::OkStatus();
      },
      8 * static_cast<double>(input.element_count()) * std::log2(static_cast<double>(k) + 2)));
  GRUVE_ASSIGN_OR_RETURN(const Value values, AsType(context, top.values, input.type));
  GRUVE_RETURN_IF_ERROR(context.SetOutput(0, values.Transposed(order)));
  return context.SetOutput(1, top.indices.Transposed(order));
}

}  // namespace

constexpr std::initializer_list<Operator> kTopKOperators = {
    {.name = "TopK",
     .plan = PlanTopK,
     .max_inputs = 2,
     .attributes = "axis:i k:i largest:i sorted:i",
     .shape_inputs = {1},
     .max_outputs = 2},
};

}  // namespace gruve
