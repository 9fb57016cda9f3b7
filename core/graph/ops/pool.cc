#include <algorithm>
#include <limits>

#include "gruve/graph/ops/slide.h"
#include "gruve/graph/ops/table.h"
#include "gruve/graph/ops/window.h"

namespace gruve {
namespace {

// `count` indices of the input, from `first` on and a dilation apart.
struct PoolTaps {
  int64_t first;
  int64_t count;
};

// The taps of one output that fall in [low, high).
PoolTaps TapsWithin(const WindowAxis& axis, int64_t output, int64_t low, int64_t high) {
  const int64_t start = output * axis.stride - axis.before;
  if (start >= low && start + axis.reach() < high) return {start, axis.taps};
  const auto taps_below = [&](int64_t bound) {
    return std::clamp<int64_t>((bound - start + axis.dilation - 1) / axis.dilation, 0, axis.taps);
  };
  return {start + taps_below(low) * axis.dilation, taps_below(high) - taps_below(low)};
}

struct AveragePool {
  Window window;
  Value input;
  bool counts_padding = false;

  void WritePlace(const float* image, int64_t y, int64_t x, float* out) const {
    const auto& [height, width] = window;
    const int64_t channels = input.size(3);
    const PoolTaps down = TapsWithin(height, y, 0, height.in);
    const PoolTaps across = TapsWithin(width, x, 0, width.in);
    std::fill_n(out, channels, 0);
    for (int64_t i = 0; i < down.count; ++i) {
      for (int64_t j = 0; j < across.count; ++j) {
        Include(image + (down.first + i * height.dilation) * input.dims.stride(1) +
                    (across.first + j * width.dilation) * input.dims.stride(2),
                out);
      }
    }
    const auto padded = [](const WindowAxis& axis, int64_t output) {
      return TapsWithin(axis, output, -axis.before, axis.in + axis.after).count;
    };
    const auto count = static_cast<float>(counts_padding ? padded(height, y) * padded(width, x)
                                                         : down.count * across.count);
    UpdateChannels(out, channels, [count](float sum, int64_t /*channel*/) { return sum / count; });
  }

  void Include(const float* in, float* out) const {
    UpdateChannels(out, input.size(3), [in](float sum, int64_t i) { return sum + in[i]; });
  }
};

absl::Status EmitMaxPool(OpContext& context, const Window& window, const Value& input,
                         const Value& output, double work) {
  // Reading an element from beyond the cache takes as long as this many multiply-adds.
  constexpr int64_t kWorkOfARead = 8;
  if (context.only_traced()) return absl::OkStatus();
  return context.Emit(
      [slide = Slide(window, input, output, kWorkOfARead * input.size(3)), channels = input.size(3),
       kernel = &BestWindowKernel()](const Rows& rows) {
        return slide.Run(rows, 0, rows.count(),
                         [&](const Places& places) { kernel->find_largest(places, channels); });
      },
      work);
}

absl::Status PlanPool(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(ExpectImage(context));
  if (context.WantsOutput(1)) return Unsupported("its output of indices is unsupported");
  const bool average = context.node().op == "AveragePool";
  AveragePool pool = {.counts_padding = context.attributes().Int("count_include_pad", 0) != 0};
  GRUVE_ASSIGN_OR_RETURN(pool.window, ReadWindow(context, context.attributes().Ints("kernel_shape"),
                                                 /*transposed=*/false));
  std::optional<float> fill;
  // Not infinity, since a stream's state must be finite.
  if (!average) fill = std::numeric_limits<float>::lowest();
  if (average && pool.counts_padding) fill = 0;
  DeclareWindowAxes(context, pool.window, fill);
  context.KeepAxes(0, 1, 2);

  GRUVE_ASSIGN_OR_RETURN(pool.input, ChannelsLastInput(context));
  GRUVE_ASSIGN_OR_RETURN(const Value output,
                         NewChannelsLastOutput(context, pool.window, pool.input.size(3)));
  auto work = static_cast<double>(output.element_count());
  if (work == 0) return absl::OkStatus();
  for (const WindowAxis& axis : pool.window) {
    work *= static_cast<double>(std::min(axis.taps, axis.in));
  }
  if (!average) return EmitMaxPool(context, pool.window, pool.input, output, work);
  return context.Emit(
      [pool, output](const Rows& rows) {
        auto* out = rows.Data<float>(output, 0);
        for (int64_t row = 0; row < rows.count(); ++row) {
          ForEachPlace(rows, row, pool.input, pool.window,
                       [&](const float* image, int64_t y, int64_t x) {
                         pool.WritePlace(image, y, x, out);
                         out += output.size(3);
                       });
        }
        return absl::OkStatus();
      },
      work);
}

constexpr Operator kPoolTable[] = {
    {"MaxPool", PlanPool, 1, 1,
     "auto_pad:s ceil_mode:i dilations:I kernel_shape:I pads:I storage_order:i strides:I", 0, 2},
    {"AveragePool", PlanPool, 1, 1,
     "auto_pad:s ceil_mode:i count_include_pad:i dilations:I kernel_shape:I pads:I strides:I"},
};

}  // namespace

const std::span<const Operator> kPoolOperators = kPoolTable;

}  // namespace gruve
