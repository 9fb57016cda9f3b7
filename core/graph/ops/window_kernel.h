// SIMD code for convolutions and pools. It works on output pixels that all read the same taps, so
// it checks no bounds, and padding and the gaps of a transposed window cost nothing.
//
// Every sum starts from the bias and adds its terms in order, so the way that pixels and channels
// are grouped never changes a result.

#ifndef GRUVE_GRAPH_OPS_WINDOW_KERNEL_H_
#define GRUVE_GRAPH_OPS_WINDOW_KERNEL_H_

#include <cstdint>

#include "gruve/tensor/activation.h"

namespace gruve {

// The number of taps along one axis, and their strides in input floats and in filter taps.
struct TapSteps {
  int64_t count = 0;
  int64_t input = 0;
  int64_t filter = 0;
};

struct PixelBlock {
  // `in` and `out` have this many more entries than `count`, which repeat the last pixel.
  static constexpr int kPadding = 7;

  // For each pixel, the address of its first tap and of its output. Output channels are adjacent.
  const float* const* in;
  float* const* out;
  int64_t count;
  // The index of the first tap in the filter, whose taps are in row-major order.
  int64_t first_tap;
  TapSteps down;
  TapSteps across;
};

// One group of a convolution.
struct GroupFilter {
  // For each vector of output channels, padded with zeros: the bias, and then [taps,inputs].
  const float* vectors;
  int64_t vector_step;
  int64_t inputs;
  int64_t outputs;
  // The stride between input channels, and where the group's input and output channels start.
  int64_t input_step;
  int64_t input_offset;
  int64_t output_offset;
};

// A depthwise filter. Input channels are adjacent.
struct ChannelFilters {
  const float* taps;  // [taps,channels]
  const float* bias;  // Or null.
  int64_t channels;
};

// The code for one instruction set.
struct WindowKernel {
  // Returns whether the kernels can apply `activation` themselves.
  static bool Applies(const Activation& activation) {
    using enum Activation::Kind;
    return activation.kind == kIdentity || activation.kind == kRelu ||
           activation.kind == kLeakyRelu;
  }

  int64_t lanes;
  void (*convolve)(const PixelBlock&, const GroupFilter&, const Activation&);
  void (*convolve_channels)(const PixelBlock&, const ChannelFilters&, const Activation&);
  // Computes a max pool over adjacent channels. A NaN propagates, and no taps give -infinity.
  void (*max_pool)(const PixelBlock&, int64_t channels);
};

const WindowKernel& BestWindowKernel();

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_WINDOW_KERNEL_H_
