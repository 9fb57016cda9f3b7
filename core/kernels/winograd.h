// Convolutions of 3×3 taps by Winograd's F(2×2,3×3), which takes 16 products for each 2×2 tile of
// outputs in place of 36. Larger tiles would save more, but lose several bits of accuracy.

#ifndef GRUVE_KERNELS_WINOGRAD_H_
#define GRUVE_KERNELS_WINOGRAD_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/kernels/dot_panels.h"
#include "gruve/tensor/activation.h"

namespace gruve {

// A filter whose stride is 1. It is immutable, so threads may share it. The last bits
// of an output depend on its place in its tile, but not on the lines that are computed with it.
class WinogradFilter {
 public:
  // The points of a transformed tile, which is 4×4.
  static constexpr int kPoints = 16;

  // One image. Its channels are adjacent, and its steps count floats.
  struct Image {
    const float* data;
    int64_t height;
    int64_t width;
    int64_t line_step;
    int64_t pixel_step;
    // The zeros above it and to its left.
    int64_t top;
    int64_t left;
    int64_t output_width;
    // The dilations. A tile's outputs are as far apart as its taps.
    int64_t down;
    int64_t across;
  };

  // `filter` is [3,3,inputs,outputs] and `bias` is [outputs], both packed. The numbers of inputs
  // and outputs must be multiples of kMaxLanes. It keeps both tensors.
  static absl::StatusOr<WinogradFilter> Pack(const Tensor& filter, const Tensor& bias);

  int64_t scratch_bytes() const;
  // Writes the output's lines [first, end) to `out`, packed. `scratch` is aligned to 64.
  void Run(const Image& image, int64_t first, int64_t end, const Activation& activation, float* out,
           std::byte* scratch) const;

 private:
  // Computes one pixel from its nine taps.
  void ConvolveDirectly(const std::array<const float*, 9>& taps, float* pixel) const;

  std::array<Panels, kPoints> points_;
  Tensor filter_;
  Tensor bias_;
};

// These are the SIMD parts. Point i of a tile is `channels` floats, from i × `step` on.
// Transforms the 4×4 pixels of a tile.
void TransformWinogradInput(const float* const* pixels, int64_t channels, float* points,
                            int64_t step);
// Transforms a tile's products to its 2×2 pixels.
void TransformWinogradOutput(const float* points, int64_t step, int64_t channels,
                             float* const* pixels);

}  // namespace gruve

#endif  // GRUVE_KERNELS_WINOGRAD_H_
