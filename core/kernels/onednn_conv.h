// Convolutions by oneDNN.

#ifndef GRUVE_KERNELS_ONEDNN_CONV_H_
#define GRUVE_KERNELS_ONEDNN_CONV_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// One float32 convolution of one shape. It owns its weights, and threads may use it at once.
class OneDnnConv {
 public:
  // Each pair is for the height and then the width.
  struct Geometry {
    Shape input;   // [N,H,W,C]
    Shape output;  // [N,H,W,M]
    std::array<int64_t, 2> strides;
    std::array<int64_t, 2> dilations;
    std::array<int64_t, 2> before;
    std::array<int64_t, 2> after;
  };

  // `filter` is packed [groups, taps down, taps across, inputs, outputs], and `bias` is packed [M].
  // Fails if oneDNN has no fast code for it.
  static absl::StatusOr<std::shared_ptr<const OneDnnConv>> Create(const Geometry& geometry,
                                                                  const Tensor& filter,
                                                                  const Tensor& bias);
  virtual ~OneDnnConv() = default;

  virtual int64_t scratch_bytes() const = 0;
  // `in` and `out` are packed, and `scratch` is aligned to 64.
  virtual absl::Status Run(const float* in, float* out, std::byte* scratch) const = 0;
};

}  // namespace gruve

#endif  // GRUVE_KERNELS_ONEDNN_CONV_H_
