#include <algorithm>
#include <cstring>
#include <optional>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

// With one constant index, the output is a view.
absl::Status PlanGatherOne(OpContext& context, int axis, const Shape& shape) {
  const Value& data = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Shape indices, context.Ints(1));
  GRUVE_ASSIGN_OR_RETURN(const int64_t index, ResolveIndex(indices[0], data.size(axis)));
  context.DeclareAxis({.axis = axis,
                       .kind = AxisUse::Kind::kSlice,
                       .before = index,
                       .after = data.size(axis) - index - 1});
  GRUVE_ASSIGN_OR_RETURN(const Value out, context.Reshaped(data.At(index, axis), shape));
  return context.SetOutput(0, out);
}

// Returns a view if the indices move by a fixed step along each of their axes, as those of a
// sliding window do. `indices` is a packed int64 constant.
std::optional<Value> EvenlySpacedView(const Value& data, int axis, const Value& indices) {
  const Tensor tensor = indices.constant();
  const std::span<const int64_t> list = tensor.values<const int64_t>();
  const auto is_outside = [&](int64_t index) { return index < 0 || index >= data.size(axis); };
  if (list.empty() || std::ranges::any_of(list, is_outside)) return std::nullopt;
  Dims view = data.dims.Without(axis);
  int64_t inner = 1;
  for (int own = indices.rank() - 1; own >= 0; --own) {
    const int64_t size = indices.size(own);
    const int64_t step = size > 1 ? list[inner] - list[0] : 1;
    for (int64_t place = inner; place < inner * size; ++place) {
      if (list[place] != list[place - inner] + step) return std::nullopt;
    }
    view = view.Inserted(axis, size, step * data.dims.stride(axis));
    inner *= size;
  }
  if (!view.IsDefined() || view.rank() > Dims::kMaxRank) return std::nullopt;
  return data.View(view, list[0] * data.dims.stride(axis));
}

absl::Status PlanGatherMany(OpContext& context, int axis, const Shape& shape) {
  GRUVE_ASSIGN_OR_RETURN(const Value indices, context.Packed(context.input(1), DataType::kInt64));
  if (indices.is_constant() && context.will_run()) {
    const std::optional<Value> view = EvenlySpacedView(context.input(0), axis, indices);
    if (view) return context.SetOutput(0, *view);
  }
  GRUVE_ASSIGN_OR_RETURN(const Value data, context.Packed(context.input(0)));
  GRUVE_ASSIGN_OR_RETURN(const Value out, context.NewOutput(0, data.type, shape));
  const int64_t outer = data.dims.CountBetween(0, axis);
  const int64_t size = data.size(axis);
  const int64_t bytes = data.dims.CountBetween(axis + 1, data.rank()) * ElementBytes(data.type);
  const int64_t count = indices.element_count();
  return context.Emit([=](const Rows& rows) -> absl::Status {
    for (int64_t row = 0; row < rows.count(); ++row) {
      const std::span chosen(rows.Data<const int64_t>(indices, row), count);
      const std::byte* from = rows.Data(data, row);
      std::byte* to = rows.Data(out, row);
      for (int64_t block = 0; block < outer; ++block, from += size * bytes) {
        for (const int64_t given : chosen) {
          GRUVE_ASSIGN_OR_RETURN(const int64_t index, ResolveIndex(given, size));
          std::memcpy(to, from + index * bytes, bytes);
          to += bytes;
        }
      }
    }
    return absl::OkStatus();
  });
}

absl::Status PlanGather(OpContext& context) {
  const Value& data = context.input(0);
  const Value& indices = context.input(1);
  if (indices.type != DataType::kInt32) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kInt64));
  }
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         ResolveAxis(context.attributes().Int("axis", 0), data.rank()));
  Shape shape = data.dims.Without(axis).Sizes();
  const Shape inserted = indices.shape();
  shape.insert(shape.begin() + axis, inserted.begin(), inserted.end());

  context.KeepAxes(0, 0, axis);
  context.KeepAxes(0, axis + 1, data.rank(), indices.rank() - 1);
  context.KeepAxes(1, 0, indices.rank(), axis);
  if (indices.is_constant() && indices.element_count() == 1) {
    return PlanGatherOne(context, axis, shape);
  }
  return PlanGatherMany(context, axis, shape);
}

}  // namespace

constexpr std::initializer_list<Operator> kGatherOperators = {
    {"Gather", PlanGather, 2, 2, "axis:i", {}, /*moved_inputs=*/{0}}};

}  // namespace gruve
