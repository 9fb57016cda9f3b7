#include "gruve/graph/ops/conv.h"

#include <algorithm>
#include <utility>

#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/table.h"
#include "gruve/graph/ops/window.h"
#include "gruve/graph/ops/window_tiling.h"
#include "gruve/kernels/dot.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"

namespace gruve {
namespace {

// Multiplies `patches` [pixels,depth] of one group and one row into `out` [pixels,outputs].
absl::Status MultiplyPatches(const Convolution& conv, const Rows& rows, int64_t row, int64_t group,
                             const Tensor& patches, const Tensor& out) {
  const int64_t width = out.size(1);
  const Tensor matrix = rows[conv.filter].At(row).At(group).View(Dims::Of(width).By(conv.depth()));
  GRUVE_RETURN_IF_ERROR(Dot(patches, matrix, out));
  if (!conv.bias.is_present()) return absl::OkStatus();
  return Add(out, rows[conv.bias].At(row).Slice(0, group * width, width), out);
}

// Copies the patches of a few pixels at a time into a matrix that stays in cache (im2col).
absl::Status ConvolveGroup(const Convolution& conv, const Rows& rows, int64_t group) {
  constexpr int64_t kTileFloats = 1 << 16;
  constexpr int64_t kMaxPixels = 64;
  const int64_t depth = conv.depth();
  const int64_t inputs = conv.filter.size(3);
  const int64_t outputs = conv.filter.size(4);
  const int64_t capacity = std::clamp<int64_t>(kTileFloats / depth, 1, kMaxPixels);
  GRUVE_ASSIGN_OR_RETURN(const auto memory,
                         rows.scratch().Reserve(capacity * depth * int64_t{sizeof(float)}));
  auto* const tile = reinterpret_cast<float*>(memory.data());
  float* out = rows.Data<float>(conv.output, 0) + group * outputs;
  int64_t done = 0;
  int64_t held = 0;
  absl::Status status;
  const auto flush = [&](int64_t row) {
    const int64_t stride = conv.output.size(3);
    status.Update(MultiplyPatches(
        conv, rows, row, group, Tensor::Borrow(DataType::kFloat32, Dims::Of(depth).By(held), tile),
        Tensor::Borrow(DataType::kFloat32, Dims::Of(outputs).By(held, stride),
                       out + done * stride)));
    done += std::exchange(held, 0);
  };
  for (int64_t row = 0; row < rows.count(); ++row) {
    ForEachPixel(rows, row, conv.input, conv.window, [&](const float* image, int64_t y, int64_t x) {
      float* to = tile + held * depth;
      conv.ForEachTap(image, y, x, [&](const float* from) {
        if (inputs == 1) {
          *to = from == nullptr ? 0 : from[group];
        } else if (from == nullptr) {
          std::fill_n(to, inputs, 0);
        } else {
          std::copy_n(from + group * inputs, inputs, to);
        }
        to += inputs;
      });
      if (++held == capacity) flush(row);
    });
    if (held > 0) flush(row);
  }
  return status;
}

// Returns a view of the node's filter in the order of Convolution::filter.
absl::StatusOr<Value> ReadFilter(const OpContext& context, bool transposed) {
  const Value& x = context.input(0);
  Value w = context.input(1);
  const int64_t groups = context.attributes().Int("group", 1);
  if (w.element_count() == 0 || groups < 1 || w.size(0) % groups != 0) {
    return Malformed("its weights are ", w.Describe(), ", which do not make ", groups, " groups");
  }
  const int64_t channels = transposed ? w.size(0) : w.size(1) * groups;
  if (x.size(1) != channels) {
    return Invalid("its input ", ShapeToString(x.shape()), " has ", x.size(1),
                   " channels, expected ", channels);
  }
  if (w.rank() == 3) w.dims = w.dims.Inserted(2, 1, 0);
  const int64_t each = w.size(0) / groups;
  w.dims = w.dims.With(0, each, w.dims.stride(0)).By(groups);
  return w.Transposed(transposed ? Shape{0, 3, 4, 1, 2} : Shape{0, 3, 4, 2, 1});
}

// This is the fallback for a filter that cannot be packed in advance.
absl::Status EmitProductsOfPatches(OpContext& context, Convolution conv) {
  GRUVE_ASSIGN_OR_RETURN(conv.input, context.WithUnitStride(conv.input));
  GRUVE_ASSIGN_OR_RETURN(conv.filter, context.Packed(conv.filter));
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [conv](const Rows& rows) {
        for (int64_t group = 0; group < conv.groups(); ++group) {
          GRUVE_RETURN_IF_ERROR(ConvolveGroup(conv, rows, group));
        }
        return absl::OkStatus();
      },
      conv.work()));
  return EmitFusedActivation(context, conv.output);
}

// Returns the node's activation if the window kernel can apply it, and otherwise the identity.
Activation ActivationInKernel(const OpContext& context) {
  return WindowKernel::Applies(context.node().activation) ? context.node().activation
                                                          : Activation();
}

absl::Status EmitActivationAfterKernel(OpContext& context, const Value& output) {
  if (WindowKernel::Applies(context.node().activation)) return absl::OkStatus();
  return EmitFusedActivation(context, output);
}

// A dilated window with one output, as in a step of a stream, skips most of its history. This drops
// those inputs from the convolution, so that they are not copied.
void DropUnreadInputs(Convolution& conv) {
  for (int index = 0; index < 2; ++index) {
    WindowAxis& axis = conv.window[index];
    if (axis.out != 1 || axis.dilation == 1 || axis.stride != 1) continue;
    const int64_t start = axis.transposed ? axis.before : -axis.before;
    const int64_t phase = (start % axis.dilation + axis.dilation) % axis.dilation;
    if (phase >= axis.in) continue;
    axis.in = (axis.in - phase - 1) / axis.dilation + 1;
    axis.before = (axis.transposed ? start - phase : phase - start) / axis.dilation;
    const int64_t stride = conv.input.dims.stride(1 + index);
    conv.input = conv.input.View(
        conv.input.dims.With(1 + index, axis.in, stride * std::exchange(axis.dilation, 1)),
        phase * stride);
  }
}

absl::Status EmitDepthwise(OpContext& context, Convolution conv) {
  DropUnreadInputs(conv);
  GRUVE_ASSIGN_OR_RETURN(const Value input, context.WithUnitStride(conv.input));
  context.ReadOnlyThrough(0, input);
  GRUVE_ASSIGN_OR_RETURN(const Value taps,
                         context.Packed(conv.filter.At(0, 4).At(0, 3).Transposed({1, 2, 0})));
  if (context.only_traced()) return absl::OkStatus();
  const bool shared = taps.is_constant() && (conv.bias.is_constant() || !conv.bias.is_present());
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [tiling = WindowTiling(conv.window, input, conv.output, conv.groups()), taps,
       bias = conv.bias, shared, activation = ActivationInKernel(context),
       kernel = &BestWindowKernel()](const Rows& rows) {
        const int64_t together = shared ? rows.count() : 1;
        for (int64_t row = 0; row < rows.count(); row += together) {
          const ChannelFilters filters = {
              rows.Data<const float>(taps, row),
              bias.is_present() ? rows.Data<const float>(bias, row) : nullptr, taps.size(2)};
          GRUVE_RETURN_IF_ERROR(tiling.Run(rows, row, together, [&](const PixelBlock& pixels) {
            kernel->convolve_channels(pixels, filters, activation);
          }));
        }
        return absl::OkStatus();
      },
      conv.work()));
  return EmitActivationAfterKernel(context, conv.output);
}

// Emits a direct convolution, which reads the input in place in any layout.
absl::Status EmitDirect(OpContext& context, Convolution conv,
                        const std::shared_ptr<const PackedFilter>& packed) {
  // Channels further apart than this would evict each other from the cache.
  constexpr int64_t kMaxChannelStride = 512;
  const int64_t inputs = conv.filter.size(3);
  const int64_t outputs = conv.filter.size(4);
  DropUnreadInputs(conv);
  Value input = conv.input;
  if (inputs > 4 &&
      (input.dims.stride(3) >= kMaxChannelStride || input.dims.stride(3) % 128 == 0)) {
    GRUVE_ASSIGN_OR_RETURN(input, context.WithUnitStride(input));
  }
  context.ReadOnlyThrough(0, input);
  const auto visit = [packed, inputs, outputs, step = input.dims.stride(3),
                      activation = ActivationInKernel(context)](const PixelBlock& pixels) {
    const Dims& dims = packed->vectors.dims();
    for (int64_t group = 0; group < dims.size(0); ++group) {
      const GroupFilter filter = {.vectors = packed->vectors.data<float>() + group * dims.stride(0),
                                  .vector_step = dims.stride(1),
                                  .inputs = inputs,
                                  .outputs = outputs,
                                  .input_step = step,
                                  .input_offset = group * inputs * step,
                                  .output_offset = group * outputs};
      packed->kernel->convolve(pixels, filter, activation);
    }
  };
  WindowTiling tiling(conv.window, input, conv.output, conv.groups() * inputs * outputs);
  GRUVE_RETURN_IF_ERROR(context.Emit(
      [tiling, visit](const Rows& rows) { return tiling.Run(rows, 0, rows.count(), visit); },
      conv.work()));
  BandedKernel{input, conv.output,
               [tiling = std::move(tiling), visit](const float* image, int64_t first, int64_t end,
                                                   float* out, std::byte* /*scratch*/) {
                 tiling.RunLines(image, 0, out, first, end, visit);
               }}
      .OfferIfLarge(context);
  return EmitActivationAfterKernel(context, conv.output);
}

absl::Status EmitWithPackedFilter(OpContext& context, const Convolution& conv) {
  if (context.only_traced()) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const bool is_transform, EmitAsFourierTransform(context, conv));
  if (is_transform) return absl::OkStatus();
  GRUVE_ASSIGN_OR_RETURN(const auto packed,
                         context.PackOnce<PackedFilter>([&] { return PackedFilter::Pack(conv); }));
  for (const auto method : {EmitOnOneDnn, EmitWinograd}) {
    GRUVE_ASSIGN_OR_RETURN(const bool emitted, method(context, conv, *packed));
    if (emitted) return absl::OkStatus();
  }
  return EmitDirect(context, conv, packed);
}

absl::Status PlanConv(OpContext& context) {
  const bool transposed = context.node().op == "ConvTranspose";
  GRUVE_RETURN_IF_ERROR(ExpectImage(context));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(1, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(2, DataType::kFloat32));
  GRUVE_RETURN_IF_ERROR(context.ExpectRank(1, context.input(0).rank()));
  const Shape taps = context.input(1).dims.Next().Next().Sizes();
  if (context.attributes().Ints("kernel_shape", taps) != taps) {
    return Malformed("its kernel_shape differs from that of its weights, ", ShapeToString(taps));
  }
  Convolution conv = {.input = InputAsImages(context)};
  GRUVE_ASSIGN_OR_RETURN(conv.filter, ReadFilter(context, transposed));
  const int64_t channels = conv.groups() * conv.filter.size(4);
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(2, {channels}, "its bias"));
  GRUVE_ASSIGN_OR_RETURN(conv.bias, context.Packed(context.input(2)));
  GRUVE_ASSIGN_OR_RETURN(conv.window, ReadWindow(context, taps, transposed));
  DeclareWindowAxes(context, conv.window, 0.0F);
  GRUVE_ASSIGN_OR_RETURN(conv.output, NewChannelsLastOutput(context, conv.window, channels));
  if (conv.output.element_count() == 0) return absl::OkStatus();

  if (conv.filter.size(3) == 1 && conv.filter.size(4) == 1) return EmitDepthwise(context, conv);
  // A packed filter is at least a vector wide, which very many narrow groups would waste.
  constexpr int64_t kMaxPackedGroups = 1024;
  return context.AreWeights({1, 2}) && conv.groups() <= kMaxPackedGroups
             ? EmitWithPackedFilter(context, conv)
             : EmitProductsOfPatches(context, conv);
}

}  // namespace

absl::StatusOr<PackedFilter> PackedFilter::Pack(const Convolution& conv) {
  const WindowKernel& kernel = BestWindowKernel();
  const int64_t outputs = conv.filter.size(4);
  const int64_t count = (outputs + kernel.lanes - 1) / kernel.lanes;
  GRUVE_ASSIGN_OR_RETURN(const Tensor filter, CopyOf(conv.filter.constant()));
  GRUVE_ASSIGN_OR_RETURN(
      const Tensor vectors,
      Tensor::Allocate(DataType::kFloat32, {conv.groups(), count, 1 + conv.depth(), kernel.lanes}));
  for (int64_t group = 0; group < conv.groups(); ++group) {
    const Tensor matrix = filter.At(group).View(Dims::Of(outputs).By(conv.depth()));
    for (int64_t first = 0; first < outputs; first += kernel.lanes) {
      const int64_t width = std::min(kernel.lanes, outputs - first);
      const Tensor to = vectors.At(group).At(first / kernel.lanes).Slice(1, 0, width);
      GRUVE_RETURN_IF_ERROR(Copy(matrix.Slice(1, first, width), to.Slice(0, 1, conv.depth())));
      if (!conv.bias.is_present()) continue;
      GRUVE_RETURN_IF_ERROR(
          Copy(conv.bias.constant().Slice(0, group * outputs + first, width), to.At(0)));
    }
  }
  return PackedFilter{&kernel, vectors};
}

absl::StatusOr<PackedFilter::Plain> PackedFilter::Unpack(const Convolution& conv) const {
  const int64_t outputs = conv.filter.size(4);
  Plain plain;
  GRUVE_ASSIGN_OR_RETURN(plain.filter, Tensor::Allocate(DataType::kFloat32, conv.filter.shape()));
  GRUVE_ASSIGN_OR_RETURN(plain.bias, Tensor::Allocate(DataType::kFloat32, {conv.output.size(3)}));
  for (int64_t channel = 0; channel < plain.bias.size(0); ++channel) {
    const int64_t own = channel % outputs;
    const Tensor from =
        vectors.At(channel / outputs).At(own / kernel->lanes).At(own % kernel->lanes, 1);
    plain.bias.data<float>()[channel] = *from.data<float>();
    GRUVE_RETURN_IF_ERROR(Copy(
        from.Slice(0, 1, conv.depth()),
        plain.filter.At(channel / outputs).View(Dims::Scalar().By(conv.depth(), outputs), own)));
  }
  return plain;
}

constexpr std::initializer_list<Operator> kConvOperators = {
    {.name = "Conv",
     .plan = PlanConv,
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "auto_pad:s dilations:I group:i kernel_shape:I pads:I strides:I",
     .packed_inputs = {1},
     .fuses_activation = true},
    {.name = "ConvTranspose",
     .plan = PlanConv,
     .min_inputs = 2,
     .max_inputs = 3,
     .attributes = "auto_pad:s dilations:I group:i kernel_shape:I output_padding:I "
                   "output_shape:I pads:I strides:I",
     .packed_inputs = {1},
     .fuses_activation = true},
};

}  // namespace gruve
