#include "gruve/kernels/winograd.h"

#include <algorithm>
#include <cmath>

#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// The tiles that share a pass over the weights. It is a multiple of each register tile's height.
constexpr int64_t kWinogradTiles = 24;

// The extra cache line keeps the points of a tile from competing for one set of the cache.
constexpr int64_t PointStep(int64_t channels) { return kWinogradTiles * channels + kMaxLanes; }

}  // namespace

absl::StatusOr<WinogradFilter> WinogradFilter::Pack(const Tensor& filter, const Tensor& bias) {
  constexpr double kTransform[4][3] = {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}};
  // This point is added once to each of a tile's outputs.
  constexpr int kBiasPoint = 5;
  GRUVE_ASSIGN_OR_RETURN(const Tensor matrix, Zeros({filter.size(2), filter.size(3)}));
  const int64_t count = matrix.element_count();
  WinogradFilter packed;
  packed.filter_ = filter;
  packed.bias_ = bias;
  for (int point = 0; point < kPoints; ++point) {
    for (int64_t i = 0; i < count; ++i) {
      double sum = 0;
      for (int tap = 0; tap < 9; ++tap) {
        sum += kTransform[point / 4][tap / 3] * kTransform[point % 4][tap % 3] *
               filter.data<float>()[tap * count + i];
      }
      matrix.data<float>()[i] = static_cast<float>(sum);
    }
    const Tensor own_bias = point == kBiasPoint ? bias : Tensor();
    GRUVE_ASSIGN_OR_RETURN(packed.points_[point], Panels::Pack({&matrix, 1}, {&own_bias, 1}));
  }
  return packed;
}

int64_t WinogradFilter::scratch_bytes() const {
  const int64_t inputs = points_[0].depth();
  const int64_t outputs = points_[0].width();
  return (kPoints * (PointStep(inputs) + PointStep(outputs)) + inputs + outputs) *
         int64_t{sizeof(float)};
}

void WinogradFilter::ConvolveDirectly(const std::array<const float*, 9>& taps, float* pixel) const {
  const int64_t outputs = bias_.size(0);
  std::copy_n(bias_.data<float>(), outputs, pixel);
  const float* weights = filter_.data<float>();
  for (const float* tap : taps) {
    for (int64_t input = 0; input < filter_.size(2); ++input, weights += outputs) {
      for (int64_t output = 0; output < outputs; ++output)
        pixel[output] += tap[input] * weights[output];
    }
  }
}

void WinogradFilter::Run(const Image& image, int64_t first, int64_t end,
                         const Activation& activation, float* out, std::byte* scratch) const {
  const int64_t inputs = points_[0].depth();
  const int64_t outputs = points_[0].width();
  auto* const factors = reinterpret_cast<float*>(scratch);
  float* const products = factors + kPoints * PointStep(inputs);
  float* const padding = products + kPoints * PointStep(outputs);
  float* const unwanted = padding + inputs;
  std::fill_n(padding, inputs, 0.0F);

  const auto input_at = [&](int64_t y, int64_t x) -> const float* {
    const bool inside = y >= 0 && y < image.height && x >= 0 && x < image.width;
    return inside ? image.data + y * image.line_step + x * image.pixel_step : padding;
  };
  const auto output_at = [&](int64_t y, int64_t x) {
    const bool wanted = y >= first && y < end && x < image.output_width;
    return wanted ? out + ((y - first) * image.output_width + x) * outputs : unwanted;
  };
  // Along an axis with dilation d, each d tiles interleave to cover 2d outputs.
  const auto tiles_before = [](int64_t output, int64_t d) { return output / (2 * d) * d; };
  const auto first_output = [](int64_t tile, int64_t d) { return tile / d * 2 * d + tile % d; };
  const int64_t down = image.down;
  const int64_t across = image.across;
  const int64_t in_line = tiles_before(image.output_width + 2 * across - 1, across);
  const int64_t end_tile = tiles_before(end + 2 * down - 1, down) * in_line;
  for (int64_t start = tiles_before(first, down) * in_line; start < end_tile;
       start += kWinogradTiles) {
    const int64_t count = std::min(kWinogradTiles, end_tile - start);
    std::array<std::pair<int64_t, int64_t>, kWinogradTiles> corners;
    for (int64_t tile = 0; tile < count; ++tile) {
      const auto [y, x] = corners[tile] = {first_output((start + tile) / in_line, down),
                                           first_output((start + tile) % in_line, across)};
      std::array<const float*, kPoints> pixels;
      for (int i = 0; i < kPoints; ++i)
        pixels[i] = input_at(y - image.top + i / 4 * down, x - image.left + i % 4 * across);
      TransformWinogradInput(pixels.data(), inputs, factors + tile * inputs, PointStep(inputs));
    }
    for (int point = 0; point < kPoints; ++point) {
      std::array<const float*, kWinogradTiles> rows;
      for (int64_t tile = 0; tile < count; ++tile)
        rows[tile] = factors + point * PointStep(inputs) + tile * inputs;
      points_[point].Multiply(
          {rows.data(), 1, count, products + point * PointStep(outputs), outputs});
    }
    for (int64_t tile = 0; tile < count; ++tile) {
      const auto [y, x] = corners[tile];
      const std::array pixels = {output_at(y, x), output_at(y, x + across), output_at(y + down, x),
                                 output_at(y + down, x + across)};
      TransformWinogradOutput(products + tile * outputs, PointStep(outputs), outputs,
                              pixels.data());
    }
  }
  // The transforms subtract an infinite input from itself, which gives NaN where the true sum is
  // infinite. Such an input reaches every channel of a pixel, so the first one shows it.
  for (int64_t y = first; y < end; ++y) {
    for (int64_t x = 0; x < image.output_width; ++x) {
      if (std::isfinite(*output_at(y, x))) continue;
      std::array<const float*, 9> taps;
      for (int i = 0; i < 9; ++i)
        taps[i] = input_at(y - image.top + i / 3 * down, x - image.left + i % 3 * across);
      ConvolveDirectly(taps, output_at(y, x));
    }
  }
  const std::span written(out, (end - first) * image.output_width * outputs);
  if (activation != Activation()) Activate(activation, written, written);
}

}  // namespace gruve
