// Vector code for convolutions and pools. It works on places of the output that all read the same
// taps, so it tests no bounds, and padding and the gaps of a transposed window cost nothing.
//
// Every sum starts from the bias and adds its terms in order, so the way that places and channels
// are grouped never changes a result.

#ifndef GRUVE_GRAPH_OPS_WINDOW_KERNEL_H_
#define GRUVE_GRAPH_OPS_WINDOW_KERNEL_H_

#include <cstdint>

#include "gruve/tensor/activation.h"

namespace gruve {

// The taps along one axis: from one to the next, in floats of the input and in taps of the filter.
struct TapSteps {
  int64_t count = 0;
  int64_t input = 0;
  int64_t filter = 0;
};

struct Places {
  // The list goes on for this many entries past `count`, each repeating the last place.
  static constexpr int kSpare = 7;

  // For each place, channel 0 of its first tap, and of its output. Output channels are adjacent.
  const float* const* in;
  float* const* out;
  int64_t count;
  // In the filter, whose taps are in row-major order.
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
  // Between input channels; and where the group's channels start.
  int64_t input_step;
  int64_t input_offset;
  int64_t output_offset;
};

// A filter for each channel. Input channels are adjacent.
struct ChannelFilters {
  const float* taps;  // [taps,channels]
  const float* bias;  // Or null.
  int64_t channels;
};

// The code for one instruction set.
struct WindowKernel {
  // The activations that it takes.
  static bool Applies(const Activation& activation) {
    using enum Activation::Kind;
    return activation.kind == kIdentity || activation.kind == kRelu ||
           activation.kind == kLeakyRelu;
  }

  int64_t lanes;
  void (*convolve)(const Places&, const GroupFilter&, const Activation&);
  void (*convolve_channels)(const Places&, const ChannelFilters&, const Activation&);
  // Input channels are adjacent. A NaN wins, and no taps give -infinity.
  void (*find_largest)(const Places&, int64_t channels);
};

const WindowKernel& BestWindowKernel();

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_WINDOW_KERNEL_H_
