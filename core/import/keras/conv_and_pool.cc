// Convolutions, pooling, padding, cropping and upsampling. Keras has channels last, and ONNX has
// them second.

#include <algorithm>
#include <limits>
#include <numeric>

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

int WindowRank(const Call& call) { return call.layer.type.ends_with("2D") ? 2 : 1; }

absl::StatusOr<KerasTensor> WindowInput(const Call& call) {
  return call.Input(WindowRank(call) + 2, WindowRank(call) + 2);
}

// Reads a setting that has `count` values, or one value that is used for all.
absl::StatusOr<Shape> Sizes(const Call& call, const char* key, int count, const Shape& fallback,
                            int64_t least = 1) {
  Shape sizes = call.layer.Ints(key, fallback);
  if (sizes.size() == 1) sizes = Shape(count, sizes[0]);
  if (std::ssize(sizes) != count || std::ranges::min(sizes) < least) {
    return Invalid("its ", key, " is ", ShapeToString(sizes), ", expected ", count,
                   " numbers of at least ", least);
  }
  return sizes;
}

absl::Status SetPadding(const Call& call, Attributes& attributes) {
  const std::string padding = call.layer.String("padding", "valid");
  if (padding == "same") attributes.Set("auto_pad", "SAME_UPPER");
  if (padding == "same" || padding == "valid") return absl::OkStatus();
  return Unsupported("padding ", Quoted(padding), " is unsupported");
}

KerasTensor SlideWindow(Call& call, const char* op, std::vector<ValueId> operands,
                        Attributes attributes) {
  const bool is_flat = WindowRank(call) == 1;
  operands[0] = call.Transpose(operands[0], is_flat ? Shape{0, 2, 1} : Shape{0, 3, 1, 2});
  const ValueId y = call.Op(op, std::move(operands), std::move(attributes));
  return {call.Transpose(y, is_flat ? Shape{0, 2, 1} : Shape{0, 2, 3, 1}), WindowRank(call) + 2};
}

}  // namespace

absl::Status BuildConv(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, WindowInput(call));
  const int rank = WindowRank(call);
  const int64_t filters = call.layer.Int("filters", 0);
  GRUVE_ASSIGN_OR_RETURN(Shape shape, Sizes(call, "kernel_size", rank, {}));
  GRUVE_ASSIGN_OR_RETURN(const Shape strides, Sizes(call, "strides", rank, {1}));
  GRUVE_ASSIGN_OR_RETURN(const Shape dilations, Sizes(call, "dilation_rate", rank, {1}));
  Attributes attributes = {
      {"strides", strides}, {"dilations", dilations}, {"group", call.layer.Int("groups", 1)}};
  if (rank == 1 && call.layer.String("padding", "") == "causal") {
    attributes.Set("pads", Shape{dilations[0] * (shape[0] - 1), 0});
  } else {
    GRUVE_RETURN_IF_ERROR(SetPadding(call, attributes));
  }

  shape.insert(shape.end(), {Axis::kFree, filters});
  GRUVE_ASSIGN_OR_RETURN(const ValueId kernel, call.Weight(0, shape));
  std::vector<ValueId> operands = {
      x.value, call.Transpose(kernel, rank == 1 ? Shape{2, 1, 0} : Shape{3, 2, 0, 1})};
  if (call.layer.Bool("use_bias", true)) {
    GRUVE_ASSIGN_OR_RETURN(operands.emplace_back(), call.Weight(1, {filters}));
  }
  return ReturnActivated(call, SlideWindow(call, "Conv", operands, std::move(attributes)));
}

absl::Status BuildPooling(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, WindowInput(call));
  GRUVE_ASSIGN_OR_RETURN(const Shape window, Sizes(call, "pool_size", WindowRank(call), {2}));
  GRUVE_ASSIGN_OR_RETURN(const Shape strides, Sizes(call, "strides", WindowRank(call), window));
  Attributes attributes = {{"kernel_shape", window}, {"strides", strides}};
  GRUVE_RETURN_IF_ERROR(SetPadding(call, attributes));
  const char* op = call.layer.type.starts_with("Max") ? "MaxPool" : "AveragePool";
  return call.Return(SlideWindow(call, op, {x.value}, std::move(attributes)));
}

absl::Status BuildGlobalPooling(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, WindowInput(call));
  const bool keep = call.layer.Bool("keepdims", false);
  Shape axes(WindowRank(call));
  std::iota(axes.begin(), axes.end(), 1);
  const int rank = keep ? x.rank : 2;
  if (call.layer.type != "GlobalAveragePooling1D" || !x.has_mask()) {
    const char* op = call.layer.type.starts_with("GlobalMax") ? "ReduceMax" : "ReduceMean";
    return call.Return({call.Reduce(op, x.value, axes, keep), rank});
  }
  const ValueId mask = call.BroadcastableMask(x);
  const ValueId kept = call.Op("Where", {mask, x.value, call.Scalar(0)});
  const ValueId count = call.Reduce("ReduceSum", call.Cast(mask, DataType::kFloat32), axes, keep);
  return call.Return({call.Op("Div", {call.Reduce("ReduceSum", kept, axes, keep), count}), rank});
}

absl::Status BuildUpSampling(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, WindowInput(call));
  GRUVE_ASSIGN_OR_RETURN(const Shape size, Sizes(call, "size", 1, {2}));
  const ValueId copies = call.Op("Expand", {call.Unsqueeze(x.value, 2), call.Ints({size[0], 1})});
  const ValueId channels = call.Op("Shape", {x.value}, {{"start", int64_t{2}}});
  const ValueId shape = call.Op("Concat", {call.Ints({0, -1}), channels}, {{"axis", int64_t{0}}});
  return call.Return({call.Op("Reshape", {copies, shape}), 3});
}

absl::Status BuildZeroPadding(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, WindowInput(call));
  GRUVE_ASSIGN_OR_RETURN(const Shape given, Sizes(call, "padding", 2 * WindowRank(call), {1}, 0));
  Shape pads(2 * x.rank, 0);
  for (int axis = 0; axis < WindowRank(call); ++axis) {
    pads[1 + axis] = given[2 * axis];
    pads[x.rank + 1 + axis] = given[2 * axis + 1];
  }
  return call.Return({call.Op("Pad", {x.value, call.Ints(pads)}), x.rank});
}

absl::Status BuildCropping(Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const KerasTensor x, WindowInput(call));
  GRUVE_ASSIGN_OR_RETURN(const Shape crop, Sizes(call, "cropping", 2, {1}, 0));
  const int64_t end = crop[1] > 0 ? -crop[1] : std::numeric_limits<int64_t>::max();
  return call.Return(
      {call.Op("Slice", {x.value, call.Ints({crop[0]}), call.Ints({end}), call.Ints({1})}), 3});
}

}  // namespace gruve::keras
