// The pieces of a GRU's gates that every kernel shares, so that all give the same bits.

// Highway includes this once for each instruction set.
#if defined(GRUVE_GRU_GATES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_GRU_GATES_INL_H_
#undef GRUVE_GRU_GATES_INL_H_
#else
#define GRUVE_GRU_GATES_INL_H_
#endif

#include <cstdint>

#include "gruve/gru/cell.h"
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

// Returns (1 − keep)·candidate + keep·state, in a form that gives exactly `state` if keep is 1.
HWY_INLINE Vec Blend(Vec keep, Vec state, Vec candidate) {
  return hn::MulAdd(keep, state, hn::NegMulAdd(keep, candidate, candidate));
}

// Applies the standard gates of reset-after to kCount vectors of units. `x` and `h` are the
// products of the input and the state. The CPU pipelines three short loops better than a long one.
template <int kCount>
HWY_INLINE void AdvanceVectors(const Vec (&x)[kCount][kGateCount],
                               const Vec (&h)[kCount][kGateCount], Vec (&states)[kCount]) {
  Vec candidates[kCount];
  Vec updates[kCount];
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    candidates[i] = h[i][kCandidateGate] / SigmoidDivisor(x[i][kResetGate] + h[i][kResetGate]);
  }
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    updates[i] = Sigmoid(x[i][kUpdateGate] + h[i][kUpdateGate]);
  }
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    states[i] = Blend(updates[i], states[i], Tanh(candidates[i] + x[i][kCandidateGate]));
  }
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

#endif  // GRUVE_GRU_GATES_INL_H_
