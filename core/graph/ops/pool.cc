#include <algorithm>
#include <any>
#include <cmath>
#include <limits>
#include <utility>

#include "gruve/graph/ops/table.h"
#include "gruve/graph/ops/window.h"
#include "gruve/graph/ops/window_tiling.h"
#include "gruve/tensor/borrowed_threads.h"

namespace gruve {
namespace {

// `count` indices of the input, from `first` on and a dilation apart.
struct PoolTaps {
  int64_t first;
  int64_t count;
};

// Returns the taps of one output that fall in [low, high).
PoolTaps TapsWithin(const WindowAxis& axis, int64_t output, int64_t low, int64_t high) {
  const int64_t start = output * axis.stride - axis.before;
  if (start >= low && start + axis.reach() < high) return {start, axis.taps};
  const auto taps_below = [&](int64_t bound) {
    return std::clamp<int64_t>((bound - start + axis.dilation - 1) / axis.dilation, 0, axis.taps);
  };
  return {start + taps_below(low) * axis.dilation, taps_below(high) - taps_below(low)};
}

// The general pool, which computes one pixel at a time.
struct Pool {
  Window window;
  Value input;
  bool average = false;
  bool counts_padding = false;

  void WritePixel(const float* image, int64_t y, int64_t x, float* out) const {
    const auto& [height, width] = window;
    const int64_t channels = input.size(3);
    const PoolTaps down = TapsWithin(height, y, 0, height.in);
    const PoolTaps across = TapsWithin(width, x, 0, width.in);
    std::fill_n(out, channels, average ? 0 : -std::numeric_limits<float>::infinity());
    for (int64_t i = 0; i < down.count; ++i) {
      for (int64_t j = 0; j < across.count; ++j) {
        Include(image + (down.first + i * height.dilation) * input.dims.stride(1) +
                    (across.first + j * width.dilation) * input.dims.stride(2),
                out);
      }
    }
    if (!average) return;
    const auto padded = [](const WindowAxis& axis, int64_t output) {
      return TapsWithin(axis, output, -axis.before, axis.in + axis.after).count;
    };
    const auto count = static_cast<float>(counts_padding ? padded(height, y) * padded(width, x)
                                                         : down.count * across.count);
    UpdateChannels(out, channels, [count](float sum, int64_t /*channel*/) { return sum / count; });
  }

  void Include(const float* in, float* out) const {
    if (average) {
      UpdateChannels(out, input.size(3), [in](float sum, int64_t i) { return sum + in[i]; });
      return;
    }
    UpdateChannels(out, input.size(3), [in](float top, int64_t i) {
      // std::max keeps a NaN that is its first argument.
      const float larger = std::max(top, in[i]);
      return std::isnan(in[i]) ? in[i] : larger;
    });
  }
};

struct TiledMaxPool {
  void operator()(const PixelBlock& pixels) const {
    kernel->max_pool(pixels, tiling.input().size(3));
  }

  WindowTiling tiling;
  const WindowKernel* kernel = &BestWindowKernel();
};

// Pools a convolution's output a band of lines at a time, so that it never leaves the cache.
absl::Status PoolInBands(const BandedKernel& conv, const TiledMaxPool& pool, const WindowAxis& down,
                         const Rows& rows) {
  const Value& source = conv.input;
  const Value& output = pool.tiling.output();
  const int64_t line_bytes = conv.output.dims.stride(1) * int64_t{sizeof(float)};
  // Overlapping lines are computed twice, so keep bands much taller than the overlap.
  const int64_t wanted =
      std::max(BandedKernel::kCachedBytes / line_bytes / down.stride,
               1 + 16 * std::max<int64_t>(down.reach() + 1 - down.stride, 0) / down.stride);
  const int64_t height =
      (wanted + conv.line_multiple - 1) / conv.line_multiple * conv.line_multiple;
  const int64_t bands = (down.out + height - 1) / height;
  const int64_t parts = rows.count() * output.size(0) * bands;
  BorrowedThreads threads(rows.scratch(), parts);
  return ForEachWithStealing(threads, parts, [&](int64_t part, Scratch& scratch) -> absl::Status {
    const int64_t row = part / bands / output.size(0);
    const int64_t image = part / bands % output.size(0);
    const int64_t first = part % bands * height;
    const int64_t end = std::min(first + height, down.out);
    const int64_t top = std::clamp<int64_t>(first * down.stride - down.before, 0, down.in);
    const int64_t bottom =
        std::clamp((end - 1) * down.stride - down.before + down.reach() + 1, top, down.in);
    GRUVE_ASSIGN_OR_RETURN(const auto memory,
                           scratch.Reserve(conv.scratch_bytes + (bottom - top + 1) * line_bytes));
    auto* const band = reinterpret_cast<float*>(memory.data() + conv.scratch_bytes);
    conv.run_lines(rows.Data<const float>(source, row) + image * source.dims.stride(0), top, bottom,
                   band, memory.data());
    float* const out = rows.Data<float>(output, row) + image * output.dims.stride(0) +
                       first * output.dims.stride(1);
    pool.tiling.RunLines(band, top, out, first, end, pool);
    return absl::OkStatus();
  });
}

absl::Status EmitMaxPool(OpContext& context, const Window& window, const Value& input,
                         const Value& output, double work) {
  // Reading an element from beyond the cache takes as long as this many multiply-adds.
  constexpr int64_t kWorkPerRead = 8;
  if (context.only_traced()) return absl::OkStatus();
  TiledMaxPool pool = {WindowTiling(window, input, output, kWorkPerRead * input.size(3))};
  if (std::any offered = context.AcceptFusion(0); offered.has_value()) {
    return context.Emit(
        [conv = std::any_cast<BandedKernel>(std::move(offered)), pool = std::move(pool),
         down = window[0]](const Rows& rows) { return PoolInBands(conv, pool, down, rows); },
        work);
  }
  return context.Emit(
      [pool = std::move(pool)](const Rows& rows) {
        return pool.tiling.Run(rows, 0, rows.count(), pool);
      },
      work);
}

absl::Status PlanPool(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(ExpectImage(context));
  if (context.WantsOutput(1)) return Unsupported("its output of indices is unsupported");
  const bool average = context.node().op == "AveragePool";
  Pool pool = {.average = average,
               .counts_padding = context.attributes().Int("count_include_pad", 0) != 0};
  GRUVE_ASSIGN_OR_RETURN(pool.window, ReadWindow(context, context.attributes().Ints("kernel_shape"),
                                                 /*transposed=*/false));
  std::optional<float> fill;
  // This is not -infinity, since a stream's state must be finite.
  if (!average) fill = std::numeric_limits<float>::lowest();
  if (average && pool.counts_padding) fill = 0;
  DeclareWindowAxes(context, pool.window, fill, /*fills_only_padding=*/average);
  context.KeepAxes(0, 1, 2);

  GRUVE_ASSIGN_OR_RETURN(pool.input, ChannelsLastInput(context));
  GRUVE_ASSIGN_OR_RETURN(const Value output,
                         NewChannelsLastOutput(context, pool.window, pool.input.size(3)));
  auto work = static_cast<double>(output.element_count());
  if (work == 0) return absl::OkStatus();
  for (const WindowAxis& axis : pool.window) {
    work *= static_cast<double>(std::min(axis.taps, axis.in));
  }
  // A tiling has a region for each tap that can fall in the padding, so limit the taps.
  constexpr int64_t kMaxTiledTaps = 64;
  if (!average && std::max(pool.window[0].taps, pool.window[1].taps) <= kMaxTiledTaps) {
    return EmitMaxPool(context, pool.window, pool.input, output, work);
  }
  return context.Emit(
      [pool, output](const Rows& rows) {
        auto* out = rows.Data<float>(output, 0);
        for (int64_t row = 0; row < rows.count(); ++row) {
          ForEachPixel(rows, row, pool.input, pool.window,
                       [&](const float* image, int64_t y, int64_t x) {
                         pool.WritePixel(image, y, x, out);
                         out += output.size(3);
                       });
        }
        return absl::OkStatus();
      },
      work);
}

}  // namespace

constexpr std::initializer_list<Operator> kPoolOperators = {
    {.name = "MaxPool",
     .plan = PlanPool,
     .attributes =
         "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I storage_order:i strides:I",
     .max_outputs = 2},
    {"AveragePool", PlanPool, 1, 1,
     "auto_pad:s ceil_mode:i count_include_pad:i dilations:I kernel_shape:I pads:I strides:I"},
};

}  // namespace gruve
