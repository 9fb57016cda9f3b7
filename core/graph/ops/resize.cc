// Resize, and Upsample, which is its older name. Each axis is resampled in turn.
//
// Sizes and coordinates are computed in float32, as in ONNX Runtime. Rounding decides which
// neighbour is nearest, and whether 10 × 0.7 is 7.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

enum class ResizeMode : uint8_t { kNearest, kLinear, kCubic };
enum class ResizeRounding : uint8_t { kPreferFloor, kPreferCeil, kFloor, kCeil, kBeforeOpset11 };
enum class ResizeCoordinates : uint8_t {
  kHalfPixel,
  kHalfPixelSymmetric,
  kPytorchHalfPixel,
  kAlignCorners,
  kAsymmetric,
  kTfHalfPixel,
  kCrop,
};
enum class AspectPolicy : uint8_t { kStretch, kNotLarger, kNotSmaller };

struct ResizeSpec {
  ResizeMode mode = ResizeMode::kNearest;
  ResizeRounding rounding = ResizeRounding::kBeforeOpset11;
  ResizeCoordinates coordinates = ResizeCoordinates::kAsymmetric;
  AspectPolicy policy = AspectPolicy::kStretch;
  bool antialias = false;
  bool exclude_outside = false;
  float cubic_a = 0;
  float extrapolation_value = 0;
};

struct ResizedAxis {
  int axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  float scale = 1;
  // The part of the input that is read, as fractions of the axis.
  float start = 0;
  float end = 1;

  bool is_unchanged() const { return from == to && scale == 1 && start == 0 && end == 1; }
};

// Output i is the weighted sum of the taps in [firsts[i], firsts[i + 1]). An output that has no
// taps is the extrapolation value.
struct ResizeTaps {
  struct Tap {
    int32_t index;
    float weight;
  };

  std::vector<int32_t> firsts = {0};
  std::vector<Tap> taps;

  int64_t byte_count() const {
    return static_cast<int64_t>(taps.capacity() * sizeof(Tap) +
                                firsts.capacity() * sizeof(int32_t));
  }
};

// Returns the enumerator at the index of the attribute's value in `names`. The first is the
// default.
template <typename Enum>
absl::StatusOr<Enum> ReadResizeChoice(const Attributes& attributes, const char* attribute,
                                      std::initializer_list<std::string_view> names) {
  const std::string given = attributes.String(attribute, *names.begin());
  const auto* found = std::ranges::find(names, given);
  if (found == names.end()) return Unsupported(attribute, "=", Quoted(given), " is unsupported");
  return static_cast<Enum>(found - names.begin());
}

bool IsResizeBeforeOpset11(const Node& node) { return node.op == "Upsample" || node.opset < 11; }

absl::StatusOr<ResizeSpec> ReadResizeSpec(const Node& node) {
  const Attributes& attributes = node.attributes;
  ResizeSpec spec = {.antialias = attributes.Int("antialias", 0) != 0,
                     .exclude_outside = attributes.Int("exclude_outside", 0) != 0,
                     .cubic_a = attributes.Float("cubic_coeff_a", -0.75F),
                     .extrapolation_value = attributes.Float("extrapolation_value", 0)};
  GRUVE_ASSIGN_OR_RETURN(
      spec.mode, ReadResizeChoice<ResizeMode>(attributes, "mode", {"nearest", "linear", "cubic"}));
  if (IsResizeBeforeOpset11(node)) return spec;
  GRUVE_ASSIGN_OR_RETURN(spec.rounding,
                         ReadResizeChoice<ResizeRounding>(
                             attributes, "nearest_mode",
                             {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  GRUVE_ASSIGN_OR_RETURN(spec.coordinates, ReadResizeChoice<ResizeCoordinates>(
                                               attributes, "coordinate_transformation_mode",
                                               {"half_pixel", "half_pixel_symmetric",
                                                "pytorch_half_pixel", "align_corners", "asymmetric",
                                                "tf_half_pixel_for_nn", "tf_crop_and_resize"}));
  GRUVE_ASSIGN_OR_RETURN(spec.policy,
                         ReadResizeChoice<AspectPolicy>(attributes, "keep_aspect_ratio_policy",
                                                        {"stretch", "not_larger", "not_smaller"}));
  return spec;
}

absl::Status ApplyResizeScales(std::span<const float> scales, std::vector<ResizedAxis>& axes) {
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    axis.scale = scales[index];
    const float size = axis.scale * static_cast<float>(axis.from);
    if (!(axis.scale > 0 && size <= static_cast<float>(Dims::kMaxElements))) {
      return Invalid("cannot scale an axis of size ", axis.from, " by ", axis.scale);
    }
    axis.to = axis.scale == 1 ? axis.from : static_cast<int64_t>(size);
  }
  return absl::OkStatus();
}

absl::Status ApplyResizeSizes(const Shape& sizes, AspectPolicy policy,
                              std::vector<ResizedAxis>& axes) {
  for (size_t index = 0; index < axes.size(); ++index) {
    ResizedAxis& axis = axes[index];
    axis.to = sizes[index];
    if (axis.to < 0 || (axis.from == 0 && axis.to != 0)) {
      return Invalid("cannot resize an axis of size ", axis.from, " to ", axis.to);
    }
    if (axis.from > 0) axis.scale = static_cast<float>(axis.to) / static_cast<float>(axis.from);
  }
  if (policy == AspectPolicy::kStretch) return absl::OkStatus();
  const auto [least, greatest] = std::ranges::minmax(axes, {}, &ResizedAxis::scale);
  const float scale = policy == AspectPolicy::kNotLarger ? least.scale : greatest.scale;
  GRUVE_RETURN_IF_ERROR(ApplyResizeScales(std::vector(axes.size(), scale), axes));
  for (ResizedAxis& axis : axes) {
    if (scale != 1) axis.to = std::llround(scale * static_cast<float>(axis.from));
  }
  return absl::OkStatus();
}

// Exporters write an empty tensor for the scales, sizes or region that they leave out.
absl::StatusOr<std::vector<ResizedAxis>> ReadResizedAxes(const OpContext& context,
                                                         const ResizeSpec& spec) {
  const Value& x = context.input(0);
  Shape all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  GRUVE_ASSIGN_OR_RETURN(const Shape named,
                         ResolveAxes(context.attributes().Ints("axes", all), x.rank()));
  std::vector<ResizedAxis> axes;
  for (const int64_t axis : named) {
    axes.push_back({static_cast<int>(axis), x.size(static_cast<int>(axis))});
  }
  std::vector<float> scales;
  if (const auto* given = context.attributes().Get<std::vector<float>>("scales")) scales = *given;
  const int scales_input = IsResizeBeforeOpset11(context.node()) ? 1 : 2;
  if (context.input(scales_input).element_count() > 0) {
    GRUVE_ASSIGN_OR_RETURN(scales, context.Floats(scales_input));
  }
  Shape sizes;
  if (context.input(3).element_count() > 0) {
    GRUVE_ASSIGN_OR_RETURN(sizes, context.Ints(3));
  }
  if (scales.empty() == sizes.empty() || scales.size() + sizes.size() != axes.size()) {
    return Invalid("it has ", scales.size(), " scales and ", sizes.size(), " sizes, expected ",
                   axes.size(), " of one and none of the other");
  }
  GRUVE_RETURN_IF_ERROR(sizes.empty() ? ApplyResizeScales(scales, axes)
                                      : ApplyResizeSizes(sizes, spec.policy, axes));
  if (spec.coordinates != ResizeCoordinates::kCrop) return axes;

  if (!context.input(1).is_present()) return Malformed("its roi is missing");
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(1, {2 * std::ssize(axes)}, "its roi"));
  GRUVE_ASSIGN_OR_RETURN(const std::vector<float> region, context.Floats(1));
  for (size_t index = 0; index < axes.size(); ++index) {
    axes[index].start = region[index];
    axes[index].end = region[axes.size() + index];
  }
  return axes;
}

// Returns where output `index` lies among the inputs.
float SourceCoordinate(ResizeCoordinates coordinates, const ResizedAxis& axis, int64_t index) {
  const auto x = static_cast<float>(index);
  const auto from = static_cast<float>(axis.from);
  const auto to = static_cast<float>(axis.to);
  switch (coordinates) {
    case ResizeCoordinates::kHalfPixel:
      break;
    case ResizeCoordinates::kHalfPixelSymmetric:
      return from / 2 * (1 - to / (axis.scale * from)) + (x + 0.5F) / axis.scale - 0.5F;
    case ResizeCoordinates::kPytorchHalfPixel:
      if (axis.to == 1) return 0;
      break;
    case ResizeCoordinates::kAlignCorners:
      return axis.to == 1 ? 0 : x * (from - 1) / (to - 1);
    case ResizeCoordinates::kAsymmetric:
      return x / axis.scale;
    case ResizeCoordinates::kTfHalfPixel:
      return (x + 0.5F) / axis.scale;
    case ResizeCoordinates::kCrop:
      if (axis.to == 1) return (axis.start + axis.end) * (from - 1) / 2;
      return axis.start * (from - 1) + x * (axis.end - axis.start) * (from - 1) / (to - 1);
  }
  return (x + 0.5F) / axis.scale - 0.5F;
}

double NearestSource(ResizeRounding rounding, float scale, double x) {
  if (rounding == ResizeRounding::kPreferFloor) return std::ceil(x - 0.5);
  if (rounding == ResizeRounding::kPreferCeil) return std::floor(x + 0.5);
  const bool up = rounding == ResizeRounding::kCeil ||
                  (rounding == ResizeRounding::kBeforeOpset11 && scale < 1);
  return up ? std::ceil(x) : std::floor(x);
}

double InterpolationWeight(const ResizeSpec& spec, double distance) {
  const double x = std::abs(distance);
  const double a = spec.cubic_a;
  if (spec.mode == ResizeMode::kLinear) return std::max(1 - x, 0.0);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

absl::StatusOr<ResizeTaps> MakeResizeTaps(const ResizeSpec& spec, const ResizedAxis& axis) {
  constexpr double kMaxTaps = 1 << 24;
  const bool nearest = spec.mode == ResizeMode::kNearest;
  // Antialiasing widens the filter by the factor that the axis shrinks by.
  const double shrink = spec.antialias ? std::min(axis.scale, 1.0F) : 1;
  const double reach = std::ceil((spec.mode == ResizeMode::kCubic ? 2 : 1) / shrink);
  if (static_cast<double>(axis.to) * (nearest ? 1 : 2 * reach) > kMaxTaps) {
    return TooLarge("resizing an axis from ", axis.from, " to ", axis.to,
                    " takes more than the limit of ", static_cast<int64_t>(kMaxTaps), " weights");
  }
  const auto last = static_cast<double>(axis.from - 1);
  ResizeTaps result;
  const auto add = [&](double index, double weight) {
    result.taps.push_back(
        {static_cast<int32_t>(std::clamp(index, 0.0, last)), static_cast<float>(weight)});
  };
  const auto interpolate = [&](double x) {
    const size_t first = result.taps.size();
    double total = 0;
    for (int64_t tap = 1; tap <= 2 * static_cast<int64_t>(reach); ++tap) {
      const double index = std::floor(x) - reach + static_cast<double>(tap);
      const double weight = InterpolationWeight(spec, (index - x) * shrink);
      if (weight == 0 || (spec.exclude_outside && (index < 0 || index > last))) continue;
      add(index, weight);
      total += weight;
    }
    for (ResizeTaps::Tap& tap : std::span(result.taps).subspan(first)) {
      tap.weight = static_cast<float>(tap.weight / total);
    }
  };
  for (int64_t index = 0; index < axis.to; ++index) {
    const double x = SourceCoordinate(spec.coordinates, axis, index);
    if (spec.coordinates != ResizeCoordinates::kCrop || (x >= 0 && x <= last)) {
      nearest ? add(NearestSource(spec.rounding, axis.scale, x), 1) : interpolate(x);
    }
    result.firsts.push_back(static_cast<int32_t>(result.taps.size()));
  }
  return result;
}

// Resamples one packed block of [from,inner] elements.
void ApplyResizeTaps(const ResizeTaps& taps, float extrapolation_value, const float* in, float* out,
                     int64_t inner) {
  for (size_t index = 0; index + 1 < taps.firsts.size(); ++index, out += inner) {
    const int32_t first = taps.firsts[index];
    const int32_t end = taps.firsts[index + 1];
    if (first == end) std::fill_n(out, inner, extrapolation_value);
    for (int32_t tap = first; tap < end; ++tap) {
      const float* from = in + taps.taps[tap].index * inner;
      const float weight = taps.taps[tap].weight;
      for (int64_t i = 0; i < inner; ++i) {
        out[i] = tap == first ? weight * from[i] : out[i] + weight * from[i];
      }
    }
  }
}

absl::StatusOr<Value> ResizeOneAxis(OpContext& context, const ResizeSpec& spec,
                                    const ResizedAxis& axis, const Value& input) {
  Shape shape = input.shape();
  shape[axis.axis] = axis.to;
  GRUVE_ASSIGN_OR_RETURN(Value y, context.NewTemporary(DataType::kFloat32, shape));
  if (context.only_traced() || y.element_count() == 0) return y;
  GRUVE_ASSIGN_OR_RETURN(const Value x, context.Packed(input));
  GRUVE_ASSIGN_OR_RETURN(ResizeTaps taps, MakeResizeTaps(spec, axis));
  GRUVE_RETURN_IF_ERROR(context.AddHeldBytes(taps.byte_count()));
  const int64_t outer = x.dims.CountBetween(0, axis.axis);
  const int64_t inner = x.dims.CountBetween(axis.axis + 1, x.rank());
  // A folded node is also charged for making its taps, which bounds the time that loading takes.
  const double work = static_cast<double>(outer * inner) * static_cast<double>(taps.taps.size()) +
                      (context.will_run() ? 0 : 4 * static_cast<double>(taps.byte_count()));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [=, taps = std::move(taps)](const Rows& rows) {
        for (int64_t row = 0; row < rows.count(); ++row) {
          for (int64_t block = 0; block < outer; ++block) {
            ApplyResizeTaps(taps, spec.extrapolation_value,
                            rows.Data<float>(x, row) + block * axis.from * inner,
                            rows.Data<float>(y, row) + block * axis.to * inner, inner);
          }
        }
        return absl::OkStatus();
      },
      work));
  return y;
}

// Returns whether output i is simply input i / n, for a whole number n.
bool RepeatsEachElement(const ResizeSpec& spec, const ResizedAxis& axis) {
  using enum ResizeRounding;
  if (spec.mode != ResizeMode::kNearest || spec.policy != AspectPolicy::kStretch ||
      axis.from == 0 || axis.to % axis.from != 0 || axis.scale != std::floor(axis.scale)) {
    return false;
  }
  if (spec.coordinates == ResizeCoordinates::kAsymmetric) {
    return spec.rounding == kFloor || spec.rounding == kBeforeOpset11;
  }
  return spec.coordinates == ResizeCoordinates::kHalfPixel && spec.rounding != kFloor &&
         spec.rounding != kCeil;
}

absl::Status PlanResize(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectType(0, DataType::kFloat32));
  GRUVE_ASSIGN_OR_RETURN(const ResizeSpec spec, ReadResizeSpec(context.node()));
  GRUVE_ASSIGN_OR_RETURN(std::vector<ResizedAxis> axes, ReadResizedAxes(context, spec));
  std::erase_if(axes,
                [&](const ResizedAxis& axis) { return context.node().prepared_axis == axis.axis; });
  Value y = context.input(0);
  for (int axis = 0; axis < y.rank(); ++axis) {
    const auto found = std::ranges::find(axes, axis, &ResizedAxis::axis);
    // A kept aspect ratio makes each scale depend on the size of every named axis.
    if (found == axes.end() || (found->is_unchanged() && spec.policy == AspectPolicy::kStretch)) {
      context.KeepAxes(0, axis, axis + 1);
    } else {
      context.DeclareAxis({.axis = axis,
                           .kind = RepeatsEachElement(spec, *found) ? AxisUse::Kind::kRepeated
                                                                    : AxisUse::Kind::kMixed,
                           .output_axis = axis,
                           .stride = found->to / std::max<int64_t>(found->from, 1),
                           .reason = "resamples time"});
    }
  }
  // Axes that shrink go first, so that no step is larger than both the input and the output.
  std::stable_partition(axes.begin(), axes.end(),
                        [](const ResizedAxis& axis) { return axis.to < axis.from; });
  for (const ResizedAxis& axis : axes) {
    if (axis.is_unchanged()) continue;
    GRUVE_ASSIGN_OR_RETURN(y, ResizeOneAxis(context, spec, axis, y));
  }
  return context.SetOutput(0, y);
}

}  // namespace

constexpr std::initializer_list<Operator> kResizeOperators = {
    {.name = "Resize",
     .plan = PlanResize,
     .max_inputs = 4,
     .attributes =
         "antialias:i axes:I coordinate_transformation_mode:s cubic_coeff_a:f exclude_outside:i "
         "extrapolation_value:f keep_aspect_ratio_policy:s mode:s nearest_mode:s",
     .shape_inputs = {1, 2, 3},
     .changes_sizes = true},
    {.name = "Upsample",
     .plan = PlanResize,
     .max_inputs = 2,
     .attributes = "mode:s scales:F",
     .shape_inputs = {1},
     .changes_sizes = true},
};

}  // namespace gruve
