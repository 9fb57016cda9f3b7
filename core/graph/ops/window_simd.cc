#include <algorithm>
#include <array>
#include <limits>

#include "gruve/graph/ops/window_kernel.h"

// Only a fully unrolled loop keeps an array in registers.
#define GRUVE_UNROLL_8 _Pragma("GCC unroll 8")

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/graph/ops/window_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// A tile's sums, a vector of weights for each of its columns and one input must fit the registers.
constexpr int kMaxTileWidth = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 4 : 2;

template <typename D, typename V>
HWY_INLINE V Activated(D d, Activation activation, V x) {
  if (activation.kind == Activation::Kind::kIdentity) return x;
  const V below =
      activation.kind == Activation::Kind::kRelu ? hn::Zero(d) : x * hn::Set(d, activation.alpha);
  return hn::IfThenElse(x < hn::Zero(d), below, x);
}

// A convolution's loops, with the innermost as long as the layout allows.
struct ConvLoops {
  ConvLoops(const PixelBlock& pixels, const GroupFilter& filter)
      : down(pixels.down), across(pixels.across), depth(filter.inputs), step(filter.input_step) {
    if (depth == 1) step = across.input;
    if (across.filter == 1 && across.input == depth * step) {
      depth *= across.count;
      across.count = 1;
    }
    down.filter *= filter.inputs * kLanes;
    across.filter *= filter.inputs * kLanes;
    first_weight = (1 + pixels.first_tap * filter.inputs) * kLanes;
  }

  TapSteps down;
  TapSteps across;
  int64_t depth;
  int64_t step;
  int64_t first_weight;
};

// Computes a tile of kPixels pixels by kWidth vectors of channels, with the sums in registers.
template <int kPixels, int kWidth>
HWY_NOINLINE void ConvolveTile(const PixelBlock& pixels, const GroupFilter& filter,
                               const ConvLoops& loops, Activation activation, int64_t pixel,
                               int64_t vector) {
  const int64_t vector_step = filter.vector_step;
  const float* const bias = filter.vectors + vector * vector_step;
  std::array<const float*, kPixels> in;
  Vec sums[kPixels][kWidth];  // GCC cannot construct a std::array of NEON vectors.
  GRUVE_UNROLL_8 for (int p = 0; p < kPixels; ++p) {
    in[p] = pixels.in[pixel + p];
    GRUVE_UNROLL_8 for (int v = 0; v < kWidth; ++v) sums[p][v] =
        hn::Load(kFloats, bias + v * vector_step);
  }
  const int64_t step = loops.step;
  for (int64_t i = 0; i < loops.down.count; ++i) {
    for (int64_t j = 0; j < loops.across.count; ++j) {
      int64_t index = filter.input_offset + i * loops.down.input + j * loops.across.input;
      const float* weights =
          bias + loops.first_weight + i * loops.down.filter + j * loops.across.filter;
      for (const float* const end = weights + loops.depth * kLanes; weights != end;
           weights += kLanes) {
        Vec w[kWidth];
        GRUVE_UNROLL_8 for (int v = 0; v < kWidth; ++v) w[v] =
            hn::Load(kFloats, weights + v * vector_step);
        GRUVE_UNROLL_8 for (int p = 0; p < kPixels; ++p) {
          const Vec x = Splat(in[p][index]);
          GRUVE_UNROLL_8 for (int v = 0; v < kWidth; ++v) sums[p][v] =
              hn::MulAdd(x, w[v], sums[p][v]);
        }
        index += step;
        // Hides the index from GCC, which would otherwise step a pointer for every pixel.
        asm("" : "+r"(index));
      }
    }
  }
  const int64_t offset = filter.output_offset + vector * kLanes;
  const int64_t channels = filter.outputs - vector * kLanes;
  // A tile that ends inside a vector is stored here first.
  HWY_ALIGN float partial[kPixels][kWidth * kLanes];
  const bool whole = channels >= kWidth * kLanes;
  GRUVE_UNROLL_8 for (int p = 0; p < kPixels; ++p) {
    float* out = whole ? pixels.out[pixel + p] + offset : partial[p];
    GRUVE_UNROLL_8 for (int v = 0; v < kWidth; ++v) {
      hn::StoreU(Activated(kFloats, activation, sums[p][v]), kFloats, out + v * kLanes);
    }
  }
  for (int64_t channel = 0; !whole && channel < channels; ++channel) {
    for (int p = 0; p < kPixels; ++p) pixels.out[pixel + p][offset + channel] = partial[p][channel];
  }
}

void Convolve(const PixelBlock& pixels, const GroupFilter& filter, const Activation& activation) {
  const ConvLoops loops(pixels, filter);
  const int64_t vectors = (filter.outputs + kLanes - 1) / kLanes;
  int64_t vector = 0;
  const auto cover = [&](int tile_pixels, int width, auto tile) {
    for (; vector + width <= vectors; vector += width) {
      for (int64_t pixel = 0; pixel < pixels.count; pixel += tile_pixels) {
        tile(pixels, filter, loops, activation, pixel, vector);
      }
    }
  };
  // A lone frame takes many channels at once, whose sums hide the latency of an FMA.
  if (pixels.count <= 2) {
    cover(1, 8, ConvolveTile<1, 8>);
    cover(1, 4, ConvolveTile<1, 4>);
  }
  cover(6, kMaxTileWidth, ConvolveTile<6, kMaxTileWidth>);
  cover(6, 2, ConvolveTile<6, 2>);
  cover(8, 1, ConvolveTile<8, 1>);
}

// Computes the channels from `channel` on in whole vectors of `d`, and returns the first one left.
template <bool kMaxPool, typename D>
HWY_INLINE int64_t ComputeChannels(D d, const PixelBlock& pixels, const ChannelFilters filters,
                                   Activation activation, int64_t channel) {
  constexpr int kPixels = 4;
  const auto lanes = static_cast<int64_t>(hn::Lanes(d));
  const int64_t end = channel + (filters.channels - channel) / lanes * lanes;
  const TapSteps down = pixels.down;
  const TapSteps across = pixels.across;
  for (int64_t pixel = 0; pixel < pixels.count && channel < end; pixel += kPixels) {
    std::array<const float*, kPixels> in;
    GRUVE_UNROLL_8 for (int p = 0; p < kPixels; ++p) in[p] = pixels.in[pixel + p];
    for (int64_t c = channel; c < end; c += lanes) {
      auto start = hn::Set(d, kMaxPool ? -std::numeric_limits<float>::infinity() : 0);
      if (filters.bias != nullptr) start = hn::LoadU(d, filters.bias + c);
      hn::Vec<D> totals[kPixels] = {start, start, start, start};
      for (int64_t i = 0; i < down.count; ++i) {
        for (int64_t j = 0; j < across.count; ++j) {
          const int64_t index = c + i * down.input + j * across.input;
          const int64_t tap = pixels.first_tap + i * down.filter + j * across.filter;
          GRUVE_UNROLL_8 for (int p = 0; p < kPixels; ++p) {
            const auto x = hn::LoadU(d, in[p] + index);
            if constexpr (kMaxPool) {
              totals[p] = hn::IfThenElse(hn::Or(x > totals[p], hn::IsNaN(x)), x, totals[p]);
            } else {
              totals[p] =
                  hn::MulAdd(x, hn::LoadU(d, filters.taps + tap * filters.channels + c), totals[p]);
            }
          }
        }
      }
      GRUVE_UNROLL_8 for (int p = 0; p < kPixels; ++p) {
        hn::StoreU(Activated(d, activation, totals[p]), d, pixels.out[pixel + p] + c);
      }
    }
  }
  return end;
}

template <bool kMaxPool>
void ComputeAllChannels(const PixelBlock& pixels, const ChannelFilters& filters,
                        const Activation& activation) {
  int64_t done = ComputeChannels<kMaxPool>(kFloats, pixels, filters, activation, 0);
  done = ComputeChannels<kMaxPool>(hn::CappedTag<float, 4>(), pixels, filters, activation, done);
  ComputeChannels<kMaxPool>(hn::CappedTag<float, 1>(), pixels, filters, activation, done);
}

void MaxPool(const PixelBlock& pixels, int64_t channels) {
  ComputeAllChannels<true>(pixels, {nullptr, nullptr, channels}, {});
}

const WindowKernel* TargetWindowKernel() {
  static constexpr WindowKernel kKernel = {kLanes, Convolve, ComputeAllChannels<false>, MaxPool};
  return &kKernel;
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetWindowKernel);

const WindowKernel& BestWindowKernel() { return *HWY_DYNAMIC_DISPATCH(TargetWindowKernel)(); }

}  // namespace gruve
#endif
