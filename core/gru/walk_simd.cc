#include <algorithm>
#include <array>

#include "gruve/gru/whole_step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/walk_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/step_tile_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// A block's panels hold the terms of four runs of units, one after the other.
struct BlockRuns {
  int64_t panel;
  int64_t stage_first;  // The rows before this are of the earlier stages,
  int64_t block_end;    // then of this stage up to the block's last unit,
  int64_t later_end;    // then of the later stages, downward, and then of the rest of this one,
  int64_t stage_end;    // downward from this unit.
};

HWY_INLINE BlockRuns RunsOf(const PanelView& hidden, const Walk& walk, int64_t panel) {
  const int64_t block_end = BlockEnd(hidden, panel);
  if (walk.stage_end == 0) return {panel, BlockStart(panel), block_end, hidden.depth, block_end};
  const int64_t stage_end = std::min(walk.stage_end, hidden.depth);
  return {panel, walk.stage_first, block_end, block_end + hidden.depth - stage_end, stage_end};
}

// Starts a sum with the stages that a walk has behind it: the lower sum going forward, and the
// upper going backward.
template <bool kBackward, bool kHalf, int kRows, int kPanels>
HWY_INLINE void SumBehind(const float* const* states, const PanelView& hidden,
                          const BlockRuns& runs, StepSums<kHalf, kRows, kPanels>& sums) {
  if constexpr (kBackward) {
    sums.Clear();
    sums.template AddTerms<true>(states, hidden, runs.panel, runs.block_end, runs.later_end,
                                 hidden.depth);
  } else {
    sums.Load(hidden.bias, runs.panel);
    sums.AddTerms(states, hidden, runs.panel, 0, runs.stage_first);
  }
}

template <bool kBackward, bool kHalf, int kPanels>
HWY_NOINLINE void WalkBlock(const Wave& wave, const PanelView& hidden, const Walk& walk,
                            int64_t panel) {
  const BlockRuns runs = RunsOf(hidden, walk, panel);
  const std::array<const float*, 2> states = {wave.states[0], wave.next_states[0]};
  StepSums<kHalf, 1, kPanels> lower, upper;
  if (walk.starting) {
    SumBehind<!kBackward>(states.data(), hidden, runs, lower);
    lower.StoreRow(0, walk.carry, panel);
  }
  StepSums<kHalf, 2, kPanels> behind;
  SumBehind<kBackward>(states.data(), hidden, runs, behind);
  (kBackward ? lower : upper).Load(walk.carry, panel);
  (kBackward ? upper : lower).Copy(behind);
  behind.StoreRow(1, walk.carry, panel);
  lower.AddTerms(states.data(), hidden, panel, runs.stage_first, runs.block_end);
  upper.template AddTerms<true>(states.data(), hidden, panel, runs.later_end, hidden.depth,
                                runs.stage_end);
  lower.Add(upper);
  StepSums<kHalf, 1, kPanels> from_input;
  from_input.Load(wave.from_input, panel);
  lower.Advance(from_input, wave, hidden.depth, 0, panel);
}

template <bool kBackward, bool kHalf>
HWY_INLINE void WalkBlocks(const Wave& wave, const PanelView& hidden, const Walk& walk) {
  const int64_t first = wave.first / kLanes;
  const int64_t total = wave.end / kLanes - first;
  const int64_t last = (total - 1) & -kBlockPanels;
  for (int64_t done = 0; done < total; done += kBlockPanels) {
    const int64_t offset = kBackward ? last - done : done;
    if (offset + kBlockPanels <= total) {
      WalkBlock<kBackward, kHalf, kBlockPanels>(wave, hidden, walk, first + offset);
    } else {
      WalkBlock<kBackward, kHalf, 1>(wave, hidden, walk, first + offset);
    }
  }
}

template <bool kHalf>
void WalkWave(const Wave& wave, const PanelView& hidden, const Walk& walk) {
  if (walk.backward) return WalkBlocks<true, kHalf>(wave, hidden, walk);
  WalkBlocks<false, kHalf>(wave, hidden, walk);
}

WalkKernel* TargetWalkKernel(Precision precision) {
  if (precision == Precision::kFloat32) return WalkWave<false>;
  return kTilesWiden && precision == Precision::kBFloat16 ? WalkWave<kTilesWiden> : nullptr;
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetWalkKernel);

WalkKernel* BestWalkKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetWalkKernel)(precision);
}

}  // namespace gruve
#endif
