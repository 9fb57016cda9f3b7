// Implements SweepKernel of recurrent/fused_kernels.h, where Sweep explains the method.

#include <algorithm>
#include <array>

#include "gruve/gru/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/sweep_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/step_tile_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// The rows of a block's panels form four consecutive ranges, by the units whose state they
// multiply.
struct RowRanges {
  int64_t panel;
  int64_t stage_first;  // Ends the rows of the earlier stages.
  int64_t block_end;    // Ends the rows of this stage, up to the block's last unit.
  int64_t later_end;    // Ends the rows of the later stages, which are stored downward.
  int64_t stage_end;    // The rest of this stage follows, downward from this unit.
};

HWY_INLINE RowRanges RangesOf(const PanelView& hidden, const Sweep& sweep, int64_t panel) {
  const int64_t block_end = BlockEnd(hidden, panel);
  if (sweep.stage_end == 0) return {panel, BlockStart(panel), block_end, hidden.depth, block_end};
  const int64_t stage_end = std::min(sweep.stage_end, hidden.depth);
  return {panel, sweep.stage_first, block_end, block_end + hidden.depth - stage_end, stage_end};
}

// Starts a sum with the terms of the stages that the sweep has finished. That is the lower sum in a
// forward sweep, and the upper sum in a backward one.
template <bool kBackward, bool kBf16, int kRows, int kPanels>
HWY_INLINE void SumFinishedStages(const float* const* states, const PanelView& hidden,
                                  const RowRanges& ranges, StepSums<kBf16, kRows, kPanels>& sums) {
  if constexpr (kBackward) {
    sums.Clear();
    sums.template AddTerms<true>(states, hidden, ranges.panel, ranges.block_end, ranges.later_end,
                                 hidden.depth);
  } else {
    sums.Load(hidden.bias, ranges.panel);
    sums.AddTerms(states, hidden, ranges.panel, 0, ranges.stage_first);
  }
}

template <bool kBackward, bool kBf16, int kPanels>
HWY_NOINLINE void SweepBlock(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep,
                             int64_t panel) {
  const RowRanges ranges = RangesOf(hidden, sweep, panel);
  const std::array<const float*, 2> states = {batch.states[0], batch.next_states[0]};
  StepSums<kBf16, 1, kPanels> lower, upper;
  if (sweep.starting) {
    SumFinishedStages<!kBackward>(states.data(), hidden, ranges, lower);
    lower.StoreRow(0, sweep.carry, panel);
  }
  StepSums<kBf16, 2, kPanels> finished;
  SumFinishedStages<kBackward>(states.data(), hidden, ranges, finished);
  (kBackward ? lower : upper).Load(sweep.carry, panel);
  (kBackward ? upper : lower).Copy(finished);
  finished.StoreRow(1, sweep.carry, panel);
  lower.AddTerms(states.data(), hidden, panel, ranges.stage_first, ranges.block_end);
  upper.template AddTerms<true>(states.data(), hidden, panel, ranges.later_end, hidden.depth,
                                ranges.stage_end);
  lower.Add(upper);
  StepSums<kBf16, 1, kPanels> from_input;
  from_input.Load(batch.from_input, panel);
  lower.Advance(from_input, batch, hidden.depth, 0, panel);
}

template <bool kBackward, bool kBf16>
HWY_INLINE void SweepBlocks(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep) {
  const int64_t first = batch.first / kLanes;
  const int64_t total = batch.end / kLanes - first;
  const int64_t last = (total - 1) & -kBlockPanels;
  for (int64_t done = 0; done < total; done += kBlockPanels) {
    const int64_t offset = kBackward ? last - done : done;
    if (offset + kBlockPanels <= total) {
      SweepBlock<kBackward, kBf16, kBlockPanels>(batch, hidden, sweep, first + offset);
    } else {
      SweepBlock<kBackward, kBf16, 1>(batch, hidden, sweep, first + offset);
    }
  }
}

template <bool kBf16>
void SweepBatch(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep) {
  if (sweep.backward) return SweepBlocks<true, kBf16>(batch, hidden, sweep);
  SweepBlocks<false, kBf16>(batch, hidden, sweep);
}

SweepKernel* TargetGruSweepKernel(Precision precision) {
  if (precision == Precision::kFloat32) return SweepBatch<false>;
  return kTilesWiden && precision == Precision::kBFloat16 ? SweepBatch<kTilesWiden> : nullptr;
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGruSweepKernel);

SweepKernel* BestGruSweepKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetGruSweepKernel)(precision);
}

}  // namespace gruve
#endif
