#include "gruve/gru/whole_step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/whole_step_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/gates_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

static_assert(kPanelVectors == kGateCount);
constexpr int64_t kPanelWidth = kPanelVectors * kLanes;
constexpr int kStepRows = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 4;
constexpr int64_t kFirstCacheFloats = 8192;

// The products of kRows rows with kPanels panels from `panel` on. Row r and panel p are summed in
// sums[r · kPanels + p].
template <int kRows, int kPanels>
HWY_INLINE void SumPanels(const float* const* rows, const PanelView& panels, int64_t panel,
                          Vec (&sums)[kRows * kPanels][kGateCount]) {
  const int64_t depth = panels.depth;
  const int64_t stride = depth * kPanelWidth;
  const float* weights = panels.weights + panel * stride;
  const float* in[kRows];
  GRUVE_UNROLLED for (int i = 0; i < kRows * kPanels; ++i) {
    in[i / kPanels] = rows[i / kPanels];
    const float* bias = panels.bias + (panel + i % kPanels) * kPanelWidth;
    GRUVE_UNROLLED for (int g = 0; g < kGateCount; ++g) sums[i][g] =
        hn::Load(kFloats, bias + g * kLanes);
  }
#ifndef __SANITIZE_ADDRESS__  // There it would only multiply the compile time.
#pragma GCC unroll 2
#endif
  for (int64_t k = 0; k < depth; ++k, weights += kPanelWidth) {
    // Whichever are fewer stay in registers: the weights of one panel, or the inputs.
    if constexpr (kPanels == 1) {
      Vec w[kGateCount];
      GRUVE_UNROLLED for (int g = 0; g < kGateCount; ++g) w[g] =
          hn::Load(kFloats, weights + g * kLanes);
      GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
        const Vec x = Splat(in[r][k]);
        GRUVE_UNROLLED for (int g = 0; g < kGateCount; ++g) sums[r][g] =
            hn::MulAdd(x, w[g], sums[r][g]);
      }
    } else {
      Vec x[kRows];
      GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) x[r] = Splat(in[r][k]);
      GRUVE_UNROLLED for (int v = 0; v < kPanels * kGateCount; ++v) {
        const int p = v / kGateCount;
        const int g = v % kGateCount;
        const Vec w = hn::Load(kFloats, weights + p * stride + g * kLanes);
        GRUVE_UNROLLED for (int r = 0; r < kRows; ++r) {
          sums[r * kPanels + p][g] = hn::MulAdd(x[r], w, sums[r * kPanels + p][g]);
        }
      }
    }
  }
}

template <int kRows, int kPanels>
HWY_NOINLINE void StepTile(const Wave& wave, const StepPanels& panels, int64_t row, int64_t panel) {
  constexpr int kCount = kRows * kPanels;
  Vec from_input[kCount][kGateCount];
  Vec sums[kCount][kGateCount];
  if (wave.from_input == nullptr) {
    SumPanels<kRows, kPanels>(wave.inputs + row, panels.input, panel, sums);
  } else {
    GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
      const float* from = wave.from_input + (row + i / kPanels) * kGateCount * wave.width +
                          (panel + i % kPanels) * kPanelWidth;
      GRUVE_UNROLLED for (int g = 0; g < kGateCount; ++g) sums[i][g] =
          hn::Load(kFloats, from + g * kLanes);
    }
  }
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    GRUVE_UNROLLED for (int g = 0; g < kGateCount; ++g) from_input[i][g] = sums[i][g];
  }
  // Sends them to memory now, or GCC would spill the second product's sums in their place.
  if constexpr (kCount > 1) asm("" : "+m"(from_input));
  SumPanels<kRows, kPanels>(wave.states + row, panels.hidden, panel, sums);

  Vec states[kCount];
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    states[i] = hn::LoadU(kFloats, wave.states[row + i / kPanels] + (panel + i % kPanels) * kLanes);
  }
  AdvanceVectors(from_input, sums, states);
  const int64_t units = panels.hidden.depth;
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    StoreUnits(kFloats, states[i], (panel + i % kPanels) * kLanes, units,
               wave.next_states[row + i / kPanels], wave.outputs[row + i / kPanels]);
  }
}

// One panel of every row. The panel stays in cache for all of them.
HWY_INLINE void StepRows(const Wave& wave, const StepPanels& panels, int64_t panel) {
  int64_t row = 0;
  for (; row + kStepRows <= wave.count; row += kStepRows)
    StepTile<kStepRows, 1>(wave, panels, row, panel);
  if (kStepRows > 4 && row + 4 <= wave.count) {
    StepTile<4, 1>(wave, panels, row, panel);
    row += 4;
  }
  if (wave.count - row == 3) StepTile<3, 1>(wave, panels, row, panel);
  if (wave.count - row == 2) StepTile<2, 1>(wave, panels, row, panel);
  if (wave.count - row == 1) StepTile<1, 1>(wave, panels, row, panel);
}

// Few rows take several panels at once, so that enough sums hide the latency of an FMA. Weights
// from beyond the first cache arrive too slowly to need four, and with two, more of them are still
// there when the order turns.
HWY_INLINE int64_t PanelsAtOnce(const Wave& wave, const StepPanels& panels) {
  if (wave.count > 1) return wave.count == 2 ? 2 : 1;
  const int64_t depth = panels.hidden.depth + (wave.from_input == nullptr ? panels.input.depth : 0);
  return HWY_TARGET == HWY_NEON || depth * kGateCount * wave.width <= kFirstCacheFloats ? 4 : 2;
}

void StepWave(const Wave& wave, const StepPanels& panels, bool backward) {
  const int64_t first = wave.first / kLanes;
  const int64_t end = wave.end / kLanes;
  int64_t count = PanelsAtOnce(wave, panels);
  for (int64_t done = 0; done < end - first; done += count) {
    while (count > end - first - done) count /= 2;
    const int64_t panel = backward ? end - done - count : first + done;
    if (count == 1) {
      StepRows(wave, panels, panel);
    } else if (count == 4) {
      StepTile<1, 4>(wave, panels, 0, panel);
    } else if (wave.count == 1) {
      StepTile<1, 2>(wave, panels, 0, panel);
    } else {
      StepTile<2, 2>(wave, panels, 0, panel);
    }
  }
}

StepKernel* TargetStepKernel() { return StepWave; }

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetStepKernel);

StepKernel* BestStepKernel() { return HWY_DYNAMIC_DISPATCH(TargetStepKernel)(); }

}  // namespace gruve
#endif
