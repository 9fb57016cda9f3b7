// Loading float32 and bfloat16 weights from the panels of dot_kernel.h.

// Highway includes this once for each instruction set.
#if defined(GRUVE_KERNELS_LOAD_WEIGHTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_KERNELS_LOAD_WEIGHTS_INL_H_
#undef GRUVE_KERNELS_LOAD_WEIGHTS_INL_H_
#else
#define GRUVE_KERNELS_LOAD_WEIGHTS_INL_H_
#endif

#include <cstdint>

#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

// Whether a tile of many rows converts bfloat16 to float32 in its inner loop. AVX2 has no register
// left for that, and its smaller tiles would share each conversion among half as many rows.
inline constexpr bool kTilesWiden = HWY_TARGET <= HWY_AVX3;

// A lane holds one float32, or the bfloat16 of an even and of an odd matrix row.
enum class LanePart : uint8_t { kWhole, kEven, kOdd };

template <LanePart kPart>
HWY_INLINE Vec LoadWeights(const float* from) {
  const Vec lanes = hn::Load(kFloats, from);
  if constexpr (kPart == LanePart::kEven) {
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::BitCast(kInts, lanes)));
  } else if constexpr (kPart == LanePart::kOdd) {
    return hn::And(lanes, hn::BitCast(kFloats, hn::Set(kInts, -65536)));
  } else {
    return lanes;
  }
}

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_KERNELS_LOAD_WEIGHTS_INL_H_
