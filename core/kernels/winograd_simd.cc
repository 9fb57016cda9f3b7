#include "gruve/kernels/winograd.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/kernels/winograd_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// Transforms four vectors that are kStep apart, in place.
template <int kStep>
HWY_INLINE void TransformFourInputs(Vec* d) {
  const Vec second = d[kStep];
  const Vec third = d[2 * kStep];
  d[0] = d[0] - third;
  d[kStep] = second + third;
  d[2 * kStep] = third - second;
  d[3 * kStep] = second - d[3 * kStep];
}

void TargetWinogradInput(const float* const* pixels, int64_t channels, float* points,
                         int64_t step) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vec d[WinogradFilter::kPoints];
    GRUVE_UNROLLED for (int x = 0; x < 4; ++x) {
      GRUVE_UNROLLED for (int y = 0; y < 4; ++y) d[4 * y + x] =
          hn::LoadU(kFloats, pixels[4 * y + x] + c);
      TransformFourInputs<4>(d + x);
    }
    GRUVE_UNROLLED for (int i = 0; i < WinogradFilter::kPoints; ++i) {
      if (i % 4 == 0) TransformFourInputs<1>(d + i);
      hn::Store(d[i], kFloats, points + i * step + c);
    }
  }
}

void TargetWinogradOutput(const float* points, int64_t step, int64_t channels,
                          float* const* pixels) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vec lines[2][4];
    GRUVE_UNROLLED for (int x = 0; x < 4; ++x) {
      const auto at = [&](int y)
                          HWY_ATTR { return hn::Load(kFloats, points + (4 * y + x) * step + c); };
      lines[0][x] = at(0) + at(1) + at(2);
      lines[1][x] = at(1) - at(2) - at(3);
    }
    GRUVE_UNROLLED for (int64_t y = 0; y < 2; ++y) {
      hn::StoreU(lines[y][0] + lines[y][1] + lines[y][2], kFloats, pixels[2 * y] + c);
      hn::StoreU(lines[y][1] - lines[y][2] - lines[y][3], kFloats, pixels[2 * y + 1] + c);
    }
  }
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetWinogradInput);
HWY_EXPORT(TargetWinogradOutput);

void TransformWinogradInput(const float* const* pixels, int64_t channels, float* points,
                            int64_t step) {
  HWY_DYNAMIC_DISPATCH(TargetWinogradInput)(pixels, channels, points, step);
}

void TransformWinogradOutput(const float* points, int64_t step, int64_t channels,
                             float* const* pixels) {
  HWY_DYNAMIC_DISPATCH(TargetWinogradOutput)(points, step, channels, pixels);
}

}  // namespace gruve
#endif
