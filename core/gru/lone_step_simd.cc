#include <array>

#include "gruve/gru/whole_step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/lone_step_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/step_tile_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// Sums the terms of the blocks that a walk has behind it at `panel`. Going forward those are the
// lower sum but for the block's own units, and going backward they are the upper sum.
template <bool kBackward, int kRows, int kPanels>
HWY_INLINE void SumBehind(const float* const* states, const PanelView& hidden, int64_t panel,
                          StepSums<kRows, kPanels>& sums) {
  if constexpr (kBackward) {
    sums.Clear();
    sums.template AddTerms<true>(states, hidden, panel, BlockEnd(hidden, panel), hidden.depth);
  } else {
    sums.Load(hidden.bias, panel);
    sums.AddTerms(states, hidden, panel, 0, BlockStart(panel));
  }
}

template <bool kBackward, int kPanels>
HWY_NOINLINE void StepBlock(const Wave& wave, const PanelView& hidden, int64_t panel,
                            float* carry) {
  const std::array<const float*, 2> states = {wave.states[0], wave.next_states[0]};
  StepSums<2, kPanels> behind;
  SumBehind<kBackward>(states.data(), hidden, panel, behind);
  StepSums<1, kPanels> lower, upper;
  (kBackward ? lower : upper).Load(carry, panel);
  (kBackward ? upper : lower).Copy(behind);
  behind.StoreRow(1, carry, panel);
  lower.AddTerms(states.data(), hidden, panel, BlockStart(panel), BlockEnd(hidden, panel));
  lower.Add(upper);
  StepSums<1, kPanels> from_input;
  from_input.Load(wave.from_input, panel);
  lower.Advance(from_input, wave, hidden.depth, 0, panel);
}

// Leaves what a step in the other direction would have left.
template <bool kBackward, int kPanels>
HWY_NOINLINE void StartBlock(const Wave& wave, const PanelView& hidden, int64_t panel,
                             float* carry) {
  StepSums<1, kPanels> ahead;
  SumBehind<!kBackward>(wave.states, hidden, panel, ahead);
  ahead.StoreRow(0, carry, panel);
}

template <bool kStart, bool kBackward>
HWY_INLINE void WalkBlocks(const Wave& wave, const PanelView& hidden, float* carry) {
  const int64_t panels = wave.width / kLanes;
  const int64_t last = (panels - 1) & -kBlockPanels;
  for (int64_t done = 0; done < panels; done += kBlockPanels) {
    const int64_t panel = kBackward ? last - done : done;
    if (panel + kBlockPanels <= panels) {
      (kStart ? StartBlock<kBackward, kBlockPanels>
              : StepBlock<kBackward, kBlockPanels>)(wave, hidden, panel, carry);
    } else {
      (kStart ? StartBlock<kBackward, 1> : StepBlock<kBackward, 1>)(wave, hidden, panel, carry);
    }
  }
}

template <bool kStart>
void Walk(const Wave& wave, const StepPanels& panels, bool backward, float* carry) {
  if (backward) return WalkBlocks<kStart, true>(wave, panels.hidden, carry);
  WalkBlocks<kStart, false>(wave, panels.hidden, carry);
}

LoneStepKernel TargetLoneStepKernel() { return {Walk<true>, Walk<false>}; }

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetLoneStepKernel);

LoneStepKernel BestLoneStepKernel() { return HWY_DYNAMIC_DISPATCH(TargetLoneStepKernel)(); }

}  // namespace gruve
#endif
