// Loops over a row of units and stores of a state, for the kernels of every cell.

// Highway includes this once for each instruction set.
#if defined(GRUVE_RECURRENT_UNITS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_RECURRENT_UNITS_INL_H_
#undef GRUVE_RECURRENT_UNITS_INL_H_
#else
#define GRUVE_RECURRENT_UNITS_INL_H_
#endif

#include <cstdint>
#include <optional>
#include <span>

#include "gruve/tensor/activation.h"
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

// Limits `count` aligned values to [-clip, clip], and activates them. They are whole vectors.
HWY_INLINE void ClipAndActivate(std::optional<float> clip, const Activation& activation,
                                float* values, int64_t count) {
  if (clip) {
    for (int64_t i = 0; i < count; i += kLanes) {
      hn::Store(Between(hn::Load(kFloats, values + i), -*clip, *clip), kFloats, values + i);
    }
  }
  const std::span units(values, count);
  Activate(activation, units, units);
}

// Stores the first `count` lanes, fewer than all. Masked stores are slow on AMD and absent on NEON.
template <typename D>
HWY_INLINE void StoreFirst(D d, hn::Vec<D> values, int64_t count, float* to) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (constexpr int64_t kHalf = hn::MaxLanes(D()) / 2; kHalf > 0) {
    const hn::Half<D> half;
    if (count < kHalf) return StoreFirst(half, hn::LowerHalf(half, values), count, to);
    hn::StoreU(hn::LowerHalf(half, values), half, to);
    if (count > kHalf) StoreFirst(half, hn::UpperHalf(half, values), count - kHalf, to + kHalf);
  }
#endif
  (void)d, (void)values, (void)count, (void)to;
}

// Stores the units from `unit` on into the padded `state`, and into `output` unless it is null.
// `output` has no padding, and holds `units` values.
template <typename D>
HWY_INLINE void StoreUnits(D d, hn::Vec<D> values, int64_t unit, int64_t units, float* state,
                           float* output) {
  hn::StoreU(values, d, state + unit);
  if (output == nullptr) return;
  if (HWY_LIKELY(unit + static_cast<int64_t>(hn::MaxLanes(d)) <= units)) {
    hn::StoreU(values, d, output + unit);
  } else {
    StoreFirst(d, values, units - unit, output + unit);
  }
}

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_RECURRENT_UNITS_INL_H_
