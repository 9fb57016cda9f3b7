#include <algorithm>
#include <cmath>
#include <numeric>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

enum class PadMode : uint8_t { kConstant, kEdge, kReflect, kWrap };

absl::StatusOr<PadMode> ReadPadMode(const Attributes& attributes) {
  const std::string mode = attributes.String("mode", "constant");
  if (mode == "constant") return PadMode::kConstant;
  if (mode == "edge") return PadMode::kEdge;
  if (mode == "reflect") return PadMode::kReflect;
  if (mode == "wrap") return PadMode::kWrap;
  return Unsupported("mode=", Quoted(mode), " is unsupported");
}

// How many elements to add to each axis. A negative count removes elements.
struct PadCounts {
  Shape before;
  Shape after;
};

absl::StatusOr<PadCounts> ReadPadCounts(OpContext& context) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(const std::optional<Shape> pads, context.IntsOf("pads", 1));
  if (!pads) return Malformed("its pads are missing");
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (context.input(3).is_present()) {
    GRUVE_ASSIGN_OR_RETURN(axes, context.Ints(3));
    GRUVE_ASSIGN_OR_RETURN(axes, ResolveAxes(axes, x.rank()));
  }
  if (pads->size() != 2 * axes.size()) {
    return Invalid("it has ", pads->size(), " pads, expected ", 2 * axes.size());
  }
  PadCounts counts = {Shape(x.rank()), Shape(x.rank())};
  for (size_t index = 0; index < axes.size(); ++index) {
    if (context.node().prepared_axis == axes[index]) continue;
    const int64_t before = counts.before[axes[index]] = (*pads)[index];
    const int64_t after = counts.after[axes[index]] = (*pads)[index + axes.size()];
    const int64_t size = x.size(static_cast<int>(axes[index]));
    if (std::max(before, after) > Dims::kMaxElements || std::min(before, after) < -size ||
        before + after < -size) {
      return Invalid("cannot pad an axis of size ", size, " by ", before, " and ", after);
    }
  }
  if (const std::optional<int> axis = context.node().history_axis) counts.before[*axis] = 0;
  return counts;
}

absl::StatusOr<Value> ReadPadFill(OpContext& context) {
  const DataType type = context.input(0).type;
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, type));
  const Value& given = context.input(2);
  if (given.element_count() > 1) {
    return Invalid("its constant is ", given.Describe(), ", expected one element");
  }
  if (given.element_count() == 1) return given.View(Dims::Scalar());
  GRUVE_ASSIGN_OR_RETURN(const Tensor fill, Create({}, {context.attributes().Float("value", 0)}));
  return context.Packed(Value::Constant(fill), type);
}

// Returns the fill value, if it is known and a stream's history can hold it exactly.
std::optional<float> HistoryFill(const Value& fill) {
  constexpr float kMaxExactInteger = 1 << 23;
  float value = 0;
  if (!fill.is_constant() ||
      !Copy(fill.constant(), Tensor::Borrow(DataType::kFloat32, Dims::Scalar(), &value)).ok()) {
    return std::nullopt;
  }
  const bool exact = fill.type == DataType::kFloat32 ||
                     (!IsFloating(fill.type) && std::abs(value) < kMaxExactInteger);
  return exact && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

AxisUse PadUse(int axis, PadMode mode, int64_t before, int64_t after, std::optional<float> fill) {
  AxisUse use = {.axis = axis, .kind = AxisUse::Kind::kMixed, .output_axis = axis};
  // Even a Pad that adds nothing states its fill, since it may add frames at other lengths.
  const bool is_idle = fill && before == 0 && after == 0;
  if (before <= 0 && after <= 0 && !is_idle) {
    use.kind = AxisUse::Kind::kSlice;
    use.before = -before;
    use.after = -after;
  } else if (fill && before >= 0) {
    use.kind = AxisUse::Kind::kWindow;
    use.before = before;
    use.after = after;
    use.fill = *fill;
  } else if (fill) {
    use = {.axis = axis,
           .kind = AxisUse::Kind::kStrided,
           .output_axis = axis,
           .before = before,
           .after = after,
           .fill = *fill,
           .reason = "looks ahead"};
  } else {
    use.reason = "pads time with something other than a constant";
    if (before >= 0 && after >= 0 && (mode == PadMode::kEdge || mode == PadMode::kReflect)) {
      use.kind = mode == PadMode::kEdge ? AxisUse::Kind::kEdge : AxisUse::Kind::kReflected;
      use.before = before;
      use.after = after;
    }
  }
  return use;
}

// Returns which of `size` real elements the padding at `index`, counted from the first, repeats.
int64_t PadSource(PadMode mode, int64_t index, int64_t size) {
  if (mode == PadMode::kEdge || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  const int64_t period = mode == PadMode::kWrap ? size : 2 * (size - 1);
  const int64_t phase = (index % period + period) % period;
  return phase < size ? phase : period - phase;
}

// Fills `region` outside [start, start + size) of `axis`.
absl::Status EmitBorders(OpContext& context, PadMode mode, const Value& fill, const Value& region,
                         int axis, int64_t start, int64_t size) {
  const int64_t total = region.size(axis);
  if (total == size || region.element_count() == 0) return absl::OkStatus();
  if (mode == PadMode::kConstant) {
    GRUVE_RETURN_IF_ERROR(context.EmitCopy(fill, region.Slice(axis, 0, start)));
    return context.EmitCopy(fill, region.Slice(axis, start + size, total - start - size));
  }
  if (size == 0) return Invalid("axis ", axis, " is empty, so it has nothing to pad with");
  constexpr double kWorkPerCopy = 256;
  return context.Emit(
      [=](const Rows& rows) {
        const Tensor all = rows[region];
        for (int64_t index = 0; index < total; ++index) {
          if (index >= start && index < start + size) continue;
          const int64_t source = start + PadSource(mode, index - start, size);
          GRUVE_RETURN_IF_ERROR(Copy(all.At(source, axis + 1), all.At(index, axis + 1)));
        }
        return absl::OkStatus();
      },
      kWorkPerCopy * static_cast<double>(total - size));
}

absl::Status PlanPad(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(const PadMode mode, ReadPadMode(context.attributes()));
  GRUVE_ASSIGN_OR_RETURN(const PadCounts counts, ReadPadCounts(context));
  GRUVE_ASSIGN_OR_RETURN(const Value fill, ReadPadFill(context));
  const std::optional<float> history =
      mode == PadMode::kConstant ? HistoryFill(fill) : std::nullopt;

  Value kept = context.input(0);
  Shape shape = kept.shape();
  Shape starts;
  for (int axis = 0; axis < kept.rank(); ++axis) {
    const int64_t before = counts.before[axis];
    const int64_t after = counts.after[axis];
    context.DeclareAxis(PadUse(axis, mode, before, after, history));
    const int64_t first = std::max<int64_t>(-before, 0);
    kept = kept.Slice(axis, first, shape[axis] - first + std::min<int64_t>(after, 0));
    shape[axis] += before + after;
    starts.push_back(std::max<int64_t>(before, 0));
  }
  if (shape == kept.shape()) return context.SetOutput(0, kept);

  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewTemporaryLikeInputs(kept.type, shape));
  // Returns the part of the output that is whole on axes below `axis`, and unpadded on the rest.
  const auto region = [&](int axis) {
    Value part = y;
    for (; axis < y.rank(); ++axis) part = part.Slice(axis, starts[axis], kept.size(axis));
    return part;
  };
  GRUVE_RETURN_IF_ERROR(context.EmitCopy(kept, region(0)));
  for (int axis = 0; axis < y.rank(); ++axis) {
    GRUVE_RETURN_IF_ERROR(
        EmitBorders(context, mode, fill, region(axis + 1), axis, starts[axis], kept.size(axis)));
  }
  return context.SetOutput(0, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kPadOperators = {{.name = "Pad",
                                                            .plan = PlanPad,
                                                            .max_inputs = 4,
                                                            .attributes = "mode:s pads:I value:f",
                                                            .shape_inputs = {1, 3},
                                                            .changes_sizes = true}};

}  // namespace gruve
