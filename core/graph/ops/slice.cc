#include <algorithm>
#include <limits>
#include <numeric>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

struct SliceRange {
  int64_t start;
  int64_t count;
  int64_t step;
};

SliceRange ClampRange(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (size == 0) return {0, 0, 1};
  step = std::clamp(step, -size, size);
  const int64_t lowest = step > 0 ? 0 : -1;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size + lowest);
  end = std::clamp(end < 0 ? end + size : end, lowest, size + lowest);
  const int64_t span = step > 0 ? end - start : start - end;
  return {start, span <= 0 ? 0 : (span - 1) / std::abs(step) + 1, step};
}

AxisUse SliceUse(int axis, int64_t size, const SliceRange& range, int64_t start, int64_t end) {
  // Exporters write the largest int32 or int64 for "to the end". A smaller bound beyond the current
  // size would truncate a longer stream.
  constexpr int64_t kToEnd = std::numeric_limits<int32_t>::max();
  const bool capped = (end > size && end < kToEnd) || (start < -size && start > -kToEnd);
  if (range.step > 1 && !capped) {
    return {.axis = axis,
            .kind = AxisUse::Kind::kStrided,
            .output_axis = axis,
            .before = -range.start,
            .stride = range.step,
            .reason = "skips frames"};
  }
  if (range.step != 1 || capped) {
    return {.axis = axis,
            .kind = AxisUse::Kind::kMixed,
            .output_axis = axis,
            .reason = capped ? "limits the number of frames" : "reverses frames"};
  }
  return {.axis = axis,
          .kind = AxisUse::Kind::kSlice,
          .output_axis = axis,
          .before = range.start,
          .after = size - range.start - range.count};
}

absl::Status PlanSlice(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> starts, context.IntsOf("starts", 1));
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> ends, context.IntsOf("ends", 2));
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> given_axes, context.IntsOf("axes", 3));
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> given_steps, context.IntsOf("steps", 4));
  if (!starts || !ends) return Malformed("its starts or ends are missing");
  const size_t count = starts->size();
  Shape leading(count);
  std::iota(leading.begin(), leading.end(), 0);

  Value out = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const Shape axes, ResolveAxes(given_axes.value_or(leading), out.rank()));
  const Shape steps = given_steps.value_or(Shape(count, 1));
  if (ends->size() != count || axes.size() != count || steps.size() != count) {
    return Invalid("its starts, ends, axes and steps differ in length");
  }
  for (size_t i = 0; i < count; ++i) {
    if (steps[i] == 0) return Invalid("a step is 0");
    const int axis = static_cast<int>(axes[i]);
    const int64_t stride = out.dims.stride(axis);
    const bool is_prepared = context.node().prepared_axis == axis;
    const int64_t start = is_prepared ? 0 : (*starts)[i];
    const int64_t end = is_prepared ? out.size(axis) : (*ends)[i];
    const SliceRange range = ClampRange(start, end, steps[i], out.size(axis));
    context.DeclareAxis(SliceUse(axis, out.size(axis), range, start, end));
    out = out.View(out.dims.With(axis, range.count, range.count > 1 ? stride * range.step : stride),
                   range.start * stride);
  }
  for (int axis = 0; axis < out.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) context.KeepAxes(0, axis, axis + 1);
  }
  return context.SetOutput(0, out);
}

absl::Status PlanSplit(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const int axis,
                         ResolveAxis(context.attributes().Int("axis", 0), x.rank()));
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> given, context.IntsOf("split", 1));
  const int64_t parts = std::ssize(context.node().outputs);
  if (context.attributes().Int("num_outputs", parts) != parts ||
      (given && std::ssize(*given) != parts)) {
    return Malformed("its sizes do not match its ", parts, " outputs");
  }
  const int64_t size = x.size(axis);
  int64_t start = 0;
  for (int part = 0; part < parts; ++part) {
    const int64_t count =
        given ? (*given)[part] : std::min((size + parts - 1) / parts, size - start);
    if (count < 0 || count > size - start || (part == parts - 1 && start + count != size)) {
      return Invalid("its sizes do not add up to ", size);
    }
    GRUVE_RETURN_IF_ERROR(context.SetOutput(part, x.Slice(axis, start, count)));
    start += count;
  }
  context.KeepAxes(0, 0, axis);
  context.KeepAxes(0, axis + 1, x.rank());
  return absl::OkStatus();
}

}  // namespace

constexpr std::initializer_list<Operator> kSliceOperators = {
    {.name = "Slice",
     .plan = PlanSlice,
     .max_inputs = 5,
     .attributes = "starts:I ends:I axes:I",
     .shape_inputs = {1, 2, 3, 4},
     .moved_inputs = {0},
     .changes_sizes = true},
    {.name = "Split",
     .plan = PlanSplit,
     .max_inputs = 2,
     .attributes = "axis:i split:I num_outputs:i",
     .shape_inputs = {1},
     .moved_inputs = {0},
     .max_outputs = Operator::kAny},
};

}  // namespace gruve
