// The pieces of a GRU's gates that every kernel shares, so that all give the same bits.

// Highway includes this once for each instruction set.
#if defined(GRUVE_GRU_GATES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_GRU_GATES_INL_H_
#undef GRUVE_GRU_GATES_INL_H_
#else
#define GRUVE_GRU_GATES_INL_H_
#endif

#include "gruve/gru/cell.h"
#include "gruve/recurrent/fused_kernels.h"
#include "gruve/recurrent/units_inl.h"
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

// The `Gates` of recurrent/step_tile_inl.h.
struct GruTileGates {
  static constexpr int kGates = kGateCount;

  template <int kPanels, int kCount>
  static HWY_INLINE void Advance(const Vec (&x)[kCount][kGates], const Vec (&h)[kCount][kGates],
                                 const FrameBatch& batch, int64_t row, int64_t panel,
                                 Vec (&states)[kCount]) {
    GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
      states[i] =
          hn::LoadU(kFloats, batch.states[row + i / kPanels] + (panel + i % kPanels) * kLanes);
    }
    AdvanceVectors(x, h, states);
  }
};

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_GRU_GATES_INL_H_
