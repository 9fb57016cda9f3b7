#include <algorithm>

#include "gruve/graph/ops/conv.h"
#include "gruve/graph/ops/window_tiling.h"
#include "gruve/kernels/winograd.h"

namespace gruve {
namespace {

bool SuitsWinograd(const Convolution& conv) {
  // With fewer pairs of channels, the transforms cost more than they save.
  constexpr int64_t kMinChannelPairs = 512;
  // In a smaller image, too many tiles hang over the edge.
  constexpr int64_t kMinSize = 4;
  const auto suits = [](const WindowAxis& axis) {
    return axis.taps == 3 && axis.stride == 1 && !axis.transposed &&
           axis.out >= kMinSize * axis.dilation;
  };
  const int64_t inputs = conv.filter.size(3);
  const int64_t outputs = conv.filter.size(4);
  return std::ranges::all_of(conv.window, suits) && conv.groups() == 1 && inputs % kMaxLanes == 0 &&
         outputs % kMaxLanes == 0 && inputs * outputs >= kMinChannelPairs;
}

// Computes the whole output, in bands that idle threads share.
absl::Status RunInBands(const BandedKernel& conv, const Rows& rows) {
  constexpr int64_t kMinBandPixels = 384;
  const Value& output = conv.output;
  const int64_t height =
      (kMinBandPixels / output.size(2) / conv.line_multiple + 1) * conv.line_multiple;
  const int64_t bands = (output.size(1) + height - 1) / height;
  const int64_t parts = rows.count() * output.size(0) * bands;
  BorrowedThreads threads(rows.scratch(), parts);
  return ForEachWithStealing(threads, parts, [&](int64_t part, Scratch& scratch) -> absl::Status {
    const int64_t row = part / bands / output.size(0);
    const int64_t image = part / bands % output.size(0);
    const int64_t first = part % bands * height;
    GRUVE_ASSIGN_OR_RETURN(const auto memory, scratch.Reserve(conv.scratch_bytes));
    conv.run_lines(rows.Data<const float>(conv.input.At(image), row), first,
                   std::min(first + height, output.size(1)),
                   rows.Data<float>(output.At(image).At(first), row), memory.data());
    return absl::OkStatus();
  });
}

}  // namespace

absl::StatusOr<bool> EmitWinograd(OpContext& context, const Convolution& conv,
                                  const PackedFilter& packed) {
  if (!context.has_no_sessions() || !SuitsWinograd(conv)) return false;
  const auto pack = [&]() -> absl::StatusOr<WinogradFilter> {
    GRUVE_ASSIGN_OR_RETURN(const PackedFilter::Plain plain, packed.Unpack(conv));
    return WinogradFilter::Pack(plain.filter.At(0), plain.bias);
  };
  GRUVE_ASSIGN_OR_RETURN(const auto filter, context.PackOnce<WinogradFilter>(pack));
  GRUVE_ASSIGN_OR_RETURN(const Value input, ChannelsLastInput(context));
  const WinogradFilter::Image shape = {.height = input.size(1),
                                       .width = input.size(2),
                                       .line_step = input.dims.stride(1),
                                       .pixel_step = input.dims.stride(2),
                                       .top = conv.window[0].before,
                                       .left = conv.window[1].before,
                                       .output_width = conv.output.size(2),
                                       .down = conv.window[0].dilation,
                                       .across = conv.window[1].dilation};
  const auto run_lines = [filter, shape, activation = context.node().activation](
                             const float* data, int64_t first, int64_t end, float* out,
                             std::byte* scratch) {
    WinogradFilter::Image image = shape;
    image.data = data;
    filter->Run(image, first, end, activation, out, scratch);
  };
  const BandedKernel kernel = {input, conv.output, run_lines, filter->scratch_bytes(),
                               2 * shape.down};
  GRUVE_RETURN_IF_ERROR(
      context.Emit([kernel](const Rows& rows) { return RunInBands(kernel, rows); }, conv.work()));
  kernel.OfferIfLarge(context);
  return true;
}

}  // namespace gruve
