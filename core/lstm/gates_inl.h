// The standard gates of an LSTM, which every kernel shares, so that all give the same bits.

// Highway includes this once for each instruction set.
#if defined(GRUVE_LSTM_GATES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_LSTM_GATES_INL_H_
#undef GRUVE_LSTM_GATES_INL_H_
#else
#define GRUVE_LSTM_GATES_INL_H_
#endif

#include "gruve/lstm/cell.h"
#include "gruve/recurrent/fused_kernels.h"
#include "gruve/recurrent/units_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

// Applies the gates to kCount vectors of units. `x` and `h` are the products of the input and the
// state. It updates `cells`, and sets `states`. The CPU pipelines short loops better than one long.
template <int kCount>
HWY_INLINE void AdvanceLstmVectors(const Vec (&x)[kCount][kLstmGateCount],
                                   const Vec (&h)[kCount][kLstmGateCount], Vec (&cells)[kCount],
                                   Vec (&states)[kCount]) {
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    states[i] = Tanh(x[i][kLstmCandidate] + h[i][kLstmCandidate]);
  }
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    cells[i] /= SigmoidDivisor(x[i][kLstmForget] + h[i][kLstmForget]);
  }
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    cells[i] += states[i] / SigmoidDivisor(x[i][kLstmInput] + h[i][kLstmInput]);
  }
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) states[i] = Tanh(cells[i]);
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    states[i] /= SigmoidDivisor(x[i][kLstmOutput] + h[i][kLstmOutput]);
  }
}

// The `Gates` of recurrent/step_tile_inl.h.
struct LstmTileGates {
  static constexpr int kGates = kLstmGateCount;

  template <int kPanels, int kCount>
  static HWY_INLINE void Advance(const Vec (&x)[kCount][kGates], const Vec (&h)[kCount][kGates],
                                 const FrameBatch& batch, int64_t row, int64_t panel,
                                 Vec (&states)[kCount]) {
    Vec cells[kCount];
    GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
      cells[i] =
          hn::LoadU(kFloats, batch.cells[row + i / kPanels] + (panel + i % kPanels) * kLanes);
    }
    AdvanceLstmVectors(x, h, cells, states);
    GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
      hn::StoreU(cells[i], kFloats,
                 batch.next_cells[row + i / kPanels] + (panel + i % kPanels) * kLanes);
    }
  }
};

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_LSTM_GATES_INL_H_
