// A convolution, and the methods that compute only some. conv.cc chooses among them.

#ifndef GRUVE_GRAPH_OPS_CONV_H_
#define GRUVE_GRAPH_OPS_CONV_H_

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/window.h"
#include "gruve/graph/ops/window_kernel.h"

namespace gruve {

struct Convolution {
  Window window;
  Value input;   // [N,H,W,C]
  Value filter;  // [groups, taps down, taps across, inputs of a group, outputs of a group]
  Value bias;
  Value output;  // [N,H,W,M]

  int64_t groups() const { return filter.size(0); }
  int64_t depth() const { return filter.dims.CountBetween(1, 4); }
  double work() const {
    return static_cast<double>(output.element_count()) * static_cast<double>(depth());
  }

  // Calls visit(channels) for each tap of one pixel, with null where it reads padding.
  template <typename Visit>
  void ForEachTap(const float* image, int64_t y, int64_t x, const Visit& visit) const {
    for (int64_t i = 0; i < window[0].taps; ++i) {
      const int64_t down = window[0].Source(y, i);
      for (int64_t j = 0; j < window[1].taps; ++j) {
        const int64_t across = down < 0 ? -1 : window[1].Source(x, j);
        visit(across < 0 ? nullptr
                         : image + down * input.dims.stride(1) + across * input.dims.stride(2));
      }
    }
  }
};

// A filter that is a weight, in the form of the direct kernel. The model's own copy may be freed,
// so other methods pack theirs from this one.
struct PackedFilter {
  // The filter, packed in the order of Convolution::filter, and the bias.
  struct Plain {
    Tensor filter;
    Tensor bias;
  };

  static absl::StatusOr<PackedFilter> Pack(const Convolution& conv);
  absl::StatusOr<Plain> Unpack(const Convolution& conv) const;

  const WindowKernel* kernel;
  // [groups, vectors of a group, 1 + depth, lanes], as GroupFilter describes.
  Tensor vectors;
};

// Each of these emits the convolution with its bias and activation, and returns true, or returns
// false if its method does not suit it. The filter and the bias must be weights.

// For a filter that is a windowed Fourier basis.
absl::StatusOr<bool> EmitAsFourierTransform(OpContext& context, const Convolution& conv);
// For 3×3 taps and many channels, in a model that has no sessions.
absl::StatusOr<bool> EmitWinograd(OpContext& context, const Convolution& conv,
                                  const PackedFilter& packed);
// For the engine `onednn`.
absl::StatusOr<bool> EmitOnOneDnn(OpContext& context, const Convolution& conv,
                                  const PackedFilter& packed);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_CONV_H_
