#include "gruve/graph/ops/window.h"

#include <algorithm>

namespace gruve {
namespace {

// These limits are low enough that no product with a size overflows.
constexpr int64_t kMaxWindowStride = 1 << 14;
constexpr int64_t kMaxWindowSetting = 1 << 24;

absl::Status CheckWindowList(const char* name, const Shape& list, size_t count, int64_t least,
                             int64_t most = kMaxWindowSetting) {
  if (list.size() != count) {
    return Malformed("its ", name, " has ", list.size(), " entries, expected ", count);
  }
  for (const int64_t entry : list) {
    if (entry < least || entry > most) {
      return Malformed("its ", name, " has the entry ", entry, ", expected ", least, " to ", most);
    }
  }
  return absl::OkStatus();
}

void SplitPadding(WindowAxis& axis, int64_t total, bool more_after) {
  const int64_t half = total >> 1;
  axis.before = more_after ? half : total - half;
  axis.after = total - axis.before;
}

// These three set `axis.out`, and return it.

int64_t FitForward(WindowAxis& axis, const std::string& auto_pad, bool ceil, bool has_history) {
  if (auto_pad.starts_with("SAME")) {
    const int64_t out = (axis.in + axis.stride - 1) / axis.stride;
    const int64_t total = (out - 1) * axis.stride + axis.reach() + 1 - axis.in;
    SplitPadding(axis, std::max<int64_t>(total, 0), auto_pad == "SAME_UPPER");
  }
  if (has_history) axis.before = 0;
  const int64_t room =
      axis.before + axis.in + axis.after - axis.reach() - 1 + (ceil ? axis.stride - 1 : 0);
  axis.out = room < 0 ? 0 : room / axis.stride + 1;
  // No window may start in the padding at the end.
  if (ceil && (axis.out - 1) * axis.stride >= axis.before + axis.in) --axis.out;
  return axis.out;
}

int64_t FitTransposed(WindowAxis& axis, const std::string& auto_pad, int64_t extra, int64_t asked) {
  const int64_t full = (axis.in - 1) * axis.stride + axis.reach() + 1 + extra;
  if (asked == 0 && auto_pad.starts_with("SAME")) asked = axis.in * axis.stride;
  if (asked > full) {
    axis.before = 0;
    axis.after = full - asked;
  } else if (asked > 0) {
    SplitPadding(axis, full - asked, auto_pad == "SAME_UPPER");
  }
  return axis.out = full - axis.before - axis.after;
}

// Keeps only the outputs that are complete without any frame beyond the input's ends.
int64_t FitPrepared(WindowAxis& axis) {
  axis.before = axis.after = 0;
  if (!axis.transposed) return FitForward(axis, "VALID", /*ceil=*/false, /*has_history=*/false);
  axis.before = axis.reach() / axis.stride * axis.stride;
  axis.out = axis.in * axis.stride - axis.before;
  axis.after = (axis.in - 1) * axis.stride + axis.reach() + 1 - axis.before - axis.out;
  return axis.out;
}

AxisUse WindowUse(int index, const WindowAxis& axis, std::optional<float> fill) {
  AxisUse use = {.axis = index,
                 .output_axis = index,
                 .reach = axis.reach(),
                 .stride = axis.stride,
                 .fill = fill.value_or(0)};
  const bool is_reversed = axis.transposed && axis.stride == 1;
  use.before = is_reversed ? axis.reach() - axis.before : axis.before;
  use.after = (axis.out - 1) * axis.stride + axis.reach() + 1 - axis.in - use.before;
  use.reason = axis.stride == 1 ? "drops frames" : "changes the frame rate";
  if (!fill && (use.before != 0 || use.after > 0 || axis.stride > 1)) {
    use.kind = AxisUse::Kind::kStrided;
    use.averages_real_frames = true;
    if (axis.stride == 1) use.reason = "treats the ends of a sequence differently";
  } else if (axis.stride == 1 && use.before >= 0 && use.after >= 0) {
    use.kind = AxisUse::Kind::kWindow;
  } else if (axis.transposed) {
    use.kind = AxisUse::Kind::kTransposed;
    use.before = axis.before;
  } else {
    use.kind = AxisUse::Kind::kStrided;
  }
  return use;
}

}  // namespace

absl::Status ExpectImage(const OpContext& context) {
  const Value& x = context.input(0);
  if (x.rank() > 4) {
    return Unsupported("a ", x.rank() - 2, "-D ", context.node().op, " is unsupported");
  }
  if (x.rank() < 3) return Invalid("its input is ", x.Describe(), ", expected 3 or 4 axes");
  return context.ExpectType(0, DataType::kFloat32);
}

absl::StatusOr<Window> ReadWindow(const OpContext& context, const Shape& taps, bool transposed) {
  const Attributes& attributes = context.attributes();
  const Value& x = context.input(0);
  const int count = x.rank() - 2;
  const Shape strides = attributes.Ints("strides", Shape(count, 1));
  const Shape dilations = attributes.Ints("dilations", Shape(count, 1));
  const Shape pads = attributes.Ints("pads", Shape(size_t{2} * count, 0));
  const Shape extra = attributes.Ints("output_padding", Shape(count, 0));
  const Shape asked = attributes.Ints("output_shape", Shape(count, 0));
  GRUVE_RETURN_IF_ERROR(CheckWindowList("kernel_shape", taps, count, 1));
  GRUVE_RETURN_IF_ERROR(CheckWindowList("strides", strides, count, 1, kMaxWindowStride));
  GRUVE_RETURN_IF_ERROR(CheckWindowList("dilations", dilations, count, 1));
  GRUVE_RETURN_IF_ERROR(CheckWindowList("pads", pads, size_t{2} * count, 0));
  GRUVE_RETURN_IF_ERROR(CheckWindowList("output_padding", extra, count, 0));
  GRUVE_RETURN_IF_ERROR(CheckWindowList("output_shape", asked, count, 0));
  const std::string auto_pad = attributes.String("auto_pad", "NOTSET");
  const bool padded = auto_pad == "NOTSET" || auto_pad.empty();
  if (!padded && auto_pad != "VALID" && auto_pad != "SAME_UPPER" && auto_pad != "SAME_LOWER") {
    return Unsupported("auto_pad=", Quoted(auto_pad), " is unsupported");
  }
  const bool ceil = padded && attributes.Int("ceil_mode", 0) != 0;

  Window window;
  for (int index = 0; index < count; ++index) {
    WindowAxis& axis = window[2 - count + index];
    axis = {.in = x.size(2 + index),
            .taps = taps[index],
            .stride = strides[index],
            .dilation = dilations[index],
            .before = padded ? pads[index] : 0,
            .after = padded ? pads[count + index] : 0,
            .transposed = transposed};
    // Runtimes disagree on the size of this output.
    if (transposed && auto_pad.starts_with("SAME") &&
        axis.reach() + 1 + extra[index] < axis.stride) {
      return Unsupported("auto_pad=", auto_pad, " with a stride above the window is unsupported");
    }
    const int64_t out = context.node().prepared_axis == 2 + index ? FitPrepared(axis)
                        : transposed ? FitTransposed(axis, auto_pad, extra[index], asked[index])
                                     : FitForward(axis, auto_pad, ceil && axis.stride > 1,
                                                  context.node().history_axis == 2 + index);
    if (out < 1) {
      return Invalid("axis ", 2 + index, " of its input ", ShapeToString(x.shape()),
                     " is too short for a window of ", axis.reach() + 1);
    }
    // With a stride of 1, a transposed window is a reversed one over a padded input.
    if (transposed && context.node().history_axis == 2 + index) {
      axis.out -= axis.reach() - axis.before;
      axis.before = axis.reach();
    }
  }
  return window;
}

void DeclareWindowAxes(OpContext& context, const Window& window, std::optional<float> fill,
                       bool fills_only_padding) {
  const int rank = context.input(0).rank();
  context.KeepAxes(0, 0, 1);
  for (int index = 2; index < rank; ++index) {
    const WindowAxis& axis = window[index + 2 - rank];
    const bool overhangs =
        (axis.out - 1) * axis.stride + axis.reach() >= axis.before + axis.in + axis.after;
    AxisUse use = WindowUse(index, axis, fill);
    if (fill && fills_only_padding && overhangs) use.kind = AxisUse::Kind::kMixed;
    context.DeclareAxis(use);
  }
}

Value InputAsImages(const OpContext& context) {
  Value x = context.input(0);
  if (x.rank() == 3) x.dims = x.dims.Inserted(2, 1, 0);
  return x.Transposed({0, 2, 3, 1});
}

absl::StatusOr<Value> ChannelsLastInput(OpContext& context) {
  return context.WithUnitStride(InputAsImages(context));
}

absl::StatusOr<Value> NewChannelsLastOutput(OpContext& context, const Window& window,
                                            int64_t channels) {
  const Value& x = context.input(0);
  GRUVE_ASSIGN_OR_RETURN(
      Value y, context.NewTemporary(x.type, {x.size(0), window[0].out, window[1].out, channels}));
  const Value view = y.Transposed({0, 3, 1, 2});
  GRUVE_RETURN_IF_ERROR(context.SetOutput(0, x.rank() == 3 ? view.At(0, 2) : view));
  return y;
}

}  // namespace gruve
