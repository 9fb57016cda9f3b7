#include "gruve/graph/ops/window_tiling.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "gruve/tensor/borrowed_threads.h"

namespace gruve {
namespace {

// This is a multiple of every register tile's height. A block reads the filter once.
constexpr int64_t kTileMultiple = 24;
constexpr int64_t kBlockPixels = 4 * kTileMultiple;

int64_t DivideUp(int64_t count, int64_t size) { return (count + size - 1) / size; }

}  // namespace

// Pixels along four axes, outermost first: rows, images, down and across.
struct WindowTiling::Region {
  struct Axis {
    int64_t count;
    int64_t input_step;
    int64_t output_step;
  };

  int64_t count() const { return axes[0].count * axes[1].count * axes[2].count * axes[3].count; }

  void VisitRange(int64_t first, int64_t end, Visit visit) const {
    std::array<int64_t, 4> index{};
    for (int64_t axis = 3, rest = first; rest > 0; rest /= axes[axis--].count) {
      index[axis] = rest % axes[axis].count;
    }
    std::array<const float*, kBlockPixels + PixelBlock::kPadding> ins;
    std::array<float*, kBlockPixels + PixelBlock::kPadding> outs;
    PixelBlock block = taps;
    block.in = ins.data();
    block.out = outs.data();
    for (; first < end; first += block.count) {
      block.count = std::min(kBlockPixels, end - first);
      for (int64_t held = 0; held < block.count;) {
        int64_t from = 0;
        int64_t to = 0;
        for (int axis = 0; axis < 4; ++axis) {
          from += index[axis] * axes[axis].input_step;
          to += index[axis] * axes[axis].output_step;
        }
        const auto [length, input_step, output_step] = axes[3];
        const int64_t run = std::min(block.count - held, length - index[3]);
        for (int64_t i = 0; i < run; ++i, ++held) {
          ins[held] = in + from + i * input_step;
          outs[held] = out + to + i * output_step;
        }
        index[3] += run;
        for (int axis = 3; axis > 0 && index[axis] == axes[axis].count; --axis) {
          index[axis] = 0;
          ++index[axis - 1];
        }
      }
      std::fill_n(&ins[block.count], PixelBlock::kPadding, ins[block.count - 1]);
      std::fill_n(&outs[block.count], PixelBlock::kPadding, outs[block.count - 1]);
      visit(block);
    }
  }

  // Visits all the pixels, using idle threads if there is enough work.
  absl::Status VisitAll(int64_t pixel_work, Scratch& scratch, Visit visit) const {
    // There are more parts than threads, so that no thread waits long for the last.
    constexpr int64_t kPartsPerThread = 16;
    const int64_t pixels = count();
    const int64_t useful_threads =
        scratch.team() == nullptr
            ? 1
            : pixels / DivideUp(BorrowedThreads::kMinPartWork / 2, pixel_work);
    if (useful_threads < 2) {
      VisitRange(0, pixels, visit);
      return absl::OkStatus();
    }
    BorrowedThreads threads(scratch, useful_threads);
    const int64_t wanted =
        threads.size() *
        std::clamp<int64_t>(pixels / threads.size() / kBlockPixels, 1, kPartsPerThread);
    const int64_t part_size = kTileMultiple * DivideUp(pixels, wanted * kTileMultiple);
    return ForEachWithStealing(
        threads, DivideUp(pixels, part_size), [&](int64_t part, Scratch& /*own*/) {
          VisitRange(part * part_size, std::min(pixels, (part + 1) * part_size), visit);
          return absl::OkStatus();
        });
  }

  const float* in;
  float* out;
  std::array<Axis, 4> axes;
  // Only the fields about taps are set.
  PixelBlock taps;
};

// Cuts `unbounded` wherever a tap enters or leaves the input, and drops the taps that are outside.
void WindowTiling::AddSpans(const Span& unbounded, int64_t input_size, std::vector<Span>& spans) {
  const TapSteps& taps = unbounded.taps;
  const auto taps_inside = [&](int64_t output) {
    const int64_t start = unbounded.first_input + output * unbounded.input_step;
    // Taps that move backward see the input mirrored.
    const int64_t position = taps.input > 0 ? start : input_size - 1 - start;
    const auto taps_below = [&](int64_t bound) {
      return std::clamp<int64_t>(DivideUp(bound - position, std::abs(taps.input)), 0, taps.count);
    };
    return std::pair(taps_below(0), taps_below(input_size));
  };
  for (int64_t first = 0; first < unbounded.count;) {
    const auto inside = taps_inside(first);
    // Both bounds move one way only, so outputs with the same taps are neighbours.
    int64_t last = first;
    for (int64_t beyond = unbounded.count; beyond - last > 1;) {
      const int64_t middle = std::midpoint(last, beyond);
      (taps_inside(middle) == inside ? last : beyond) = middle;
    }
    const auto [low, high] = inside;
    Span span = unbounded;
    span.count = last + 1 - first;
    span.first_output += first * span.output_step;
    span.first_input += first * span.input_step + low * taps.input;
    span.first_tap += low * taps.filter;
    span.taps.count = high - low;
    if (low == high) span.first_input = span.input_step = span.first_tap = 0;
    spans.push_back(span);
    first = last + 1;
  }
}

std::vector<WindowTiling::Span> WindowTiling::SpansOf(const WindowAxis& axis) {
  std::vector<Span> spans;
  if (!axis.transposed) {
    AddSpans({axis.out, 0, 1, -axis.before, axis.stride, 0, {axis.taps, axis.dilation, 1}}, axis.in,
             spans);
    return spans;
  }
  // Outputs a stride apart read the same taps, which are `period` apart. Some may read none.
  const int64_t common = std::gcd(axis.stride, axis.dilation);
  const int64_t period = axis.stride / common;
  std::vector<int64_t> first_taps(axis.stride, axis.taps);
  for (int64_t tap = 0; tap < std::min(period, axis.taps); ++tap) {
    first_taps[((tap * axis.dilation - axis.before) % axis.stride + axis.stride) % axis.stride] =
        tap;
  }
  for (int64_t phase = 0; phase < std::min(axis.stride, axis.out); ++phase) {
    const int64_t tap = first_taps[phase];
    AddSpans({.count = DivideUp(axis.out - phase, axis.stride),
              .first_output = phase,
              .output_step = axis.stride,
              .first_input = (phase + axis.before - tap * axis.dilation) / axis.stride,
              .input_step = 1,
              .first_tap = tap,
              .taps = {DivideUp(axis.taps - tap, period), -axis.dilation / common, period}},
             axis.in, spans);
  }
  return spans;
}

WindowTiling::WindowTiling(const Window& window, Value input, Value output, int64_t tap_work)
    : spans_{SpansOf(window[0]), SpansOf(window[1])},
      taps_across_(window[1].taps),
      input_(std::move(input)),
      output_(std::move(output)),
      tap_work_(tap_work) {}

WindowTiling::Region WindowTiling::RegionOf(const Span& y, const Span& x, const float* in,
                                            float* out) const {
  const Dims& from = input_.dims;
  const Dims& to = output_.dims;
  return {
      .in = in + y.first_input * from.stride(1) + x.first_input * from.stride(2),
      .out = out + y.first_output * to.stride(1) + x.first_output * to.stride(2),
      .axes = {{{1, 0, 0},
                {1, 0, 0},
                {y.count, y.input_step * from.stride(1), y.output_step * to.stride(1)},
                {x.count, x.input_step * from.stride(2), x.output_step * to.stride(2)}}},
      .taps = {.first_tap = y.first_tap * taps_across_ + x.first_tap,
               .down = {y.taps.count, y.taps.input * from.stride(1), y.taps.filter * taps_across_},
               .across = {x.taps.count, x.taps.input * from.stride(2), x.taps.filter}}};
}

absl::Status WindowTiling::Run(const Rows& rows, int64_t first, int64_t count, Visit visit) const {
  constexpr int64_t kFloatBytes = sizeof(float);
  for (const Span& y : spans_[0]) {
    for (const Span& x : spans_[1]) {
      Region region =
          RegionOf(y, x, rows.Data<const float>(input_, first), rows.Data<float>(output_, first));
      region.axes[0] = {count, rows.RowBytes(input_) / kFloatBytes,
                        rows.RowBytes(output_) / kFloatBytes};
      region.axes[1] = {input_.size(0), input_.dims.stride(0), output_.dims.stride(0)};
      // Listing pixels is quickest along a long innermost axis.
      for (int turn = 0; turn < 3 && region.axes[3].count == 1; ++turn) {
        std::rotate(region.axes.begin(), region.axes.end() - 1, region.axes.end());
      }
      const int64_t pixel_work = tap_work_ * std::max<int64_t>(y.taps.count * x.taps.count, 1);
      GRUVE_RETURN_IF_ERROR(region.VisitAll(pixel_work, rows.scratch(), visit));
    }
  }
  return absl::OkStatus();
}

void WindowTiling::RunLines(const float* in, int64_t first_input, float* out, int64_t first,
                            int64_t end, Visit visit) const {
  for (Span y : spans_[0]) {
    const auto outputs_below = [&](int64_t line) {
      return std::clamp<int64_t>(DivideUp(line - y.first_output, y.output_step), 0, y.count);
    };
    const int64_t skipped = outputs_below(first);
    y.count = outputs_below(end) - skipped;
    if (y.count == 0) continue;
    y.first_output += skipped * y.output_step - first;
    if (y.taps.count > 0) y.first_input += skipped * y.input_step - first_input;
    for (const Span& x : spans_[1]) {
      const Region region = RegionOf(y, x, in, out);
      region.VisitRange(0, region.count(), visit);
    }
  }
}

}  // namespace gruve
