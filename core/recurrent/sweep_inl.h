// Implements SweepKernel of fused_kernels.h, for the `Gates` that step_tile_inl.h describes. Sweep
// explains the method.

// Highway includes this once for each instruction set.
#if defined(GRUVE_RECURRENT_SWEEP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_RECURRENT_SWEEP_INL_H_
#undef GRUVE_RECURRENT_SWEEP_INL_H_
#else
#define GRUVE_RECURRENT_SWEEP_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "gruve/recurrent/step_tile_inl.h"
#include "gruve/tensor/precision.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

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
template <typename Gates, bool kBackward, bool kBf16, int kRows, int kPanels>
HWY_INLINE void SumFinishedStages(const float* const* states, const PanelView& hidden,
                                  const RowRanges& ranges,
                                  StepSums<Gates, kBf16, kRows, kPanels>& sums) {
  if constexpr (kBackward) {
    sums.Clear();
    sums.template AddTerms<true>(states, hidden, ranges.panel, ranges.block_end, ranges.later_end,
                                 hidden.depth);
  } else {
    sums.Load(hidden.bias, ranges.panel);
    sums.AddTerms(states, hidden, ranges.panel, 0, ranges.stage_first);
  }
}

template <typename Gates, bool kBackward, bool kBf16, int kPanels>
HWY_NOINLINE void SweepBlock(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep,
                             int64_t panel) {
  const RowRanges ranges = RangesOf(hidden, sweep, panel);
  const std::array<const float*, 2> states = {batch.states[0], batch.next_states[0]};
  StepSums<Gates, kBf16, 1, kPanels> lower, upper;
  if (sweep.starting) {
    SumFinishedStages<Gates, !kBackward>(states.data(), hidden, ranges, lower);
    lower.StoreRow(0, sweep.carry, panel);
  }
  StepSums<Gates, kBf16, 2, kPanels> finished;
  SumFinishedStages<Gates, kBackward>(states.data(), hidden, ranges, finished);
  (kBackward ? lower : upper).Load(sweep.carry, panel);
  (kBackward ? upper : lower).Copy(finished);
  finished.StoreRow(1, sweep.carry, panel);
  lower.AddTerms(states.data(), hidden, panel, ranges.stage_first, ranges.block_end);
  upper.template AddTerms<true>(states.data(), hidden, panel, ranges.later_end, hidden.depth,
                                ranges.stage_end);
  lower.Add(upper);
  StepSums<Gates, kBf16, 1, kPanels> from_input;
  from_input.Load(batch.from_input, panel);
  lower.Advance(from_input, batch, hidden.depth, 0, panel);
}

template <typename Gates, bool kBackward, bool kBf16>
HWY_INLINE void SweepBlocks(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep) {
  const int64_t first = batch.first / kLanes;
  const int64_t total = batch.end / kLanes - first;
  const int64_t last = (total - 1) & -kBlockPanels;
  for (int64_t done = 0; done < total; done += kBlockPanels) {
    const int64_t offset = kBackward ? last - done : done;
    const int64_t end = std::min<int64_t>(offset + kBlockPanels, total);
    // A block has sums for two states. If they outnumber the registers, its panels take turns.
    constexpr int kPanels = 2 * kBlockPanels * Gates::kGates <= kMaxTileSums ? kBlockPanels : 1;
    int64_t panel = offset;
    for (; panel + kPanels <= end; panel += kPanels) {
      SweepBlock<Gates, kBackward, kBf16, kPanels>(batch, hidden, sweep, first + panel);
    }
    if (panel < end) SweepBlock<Gates, kBackward, kBf16, 1>(batch, hidden, sweep, first + panel);
  }
}

template <typename Gates, bool kBf16>
void SweepBatch(const FrameBatch& batch, const PanelView& hidden, const Sweep& sweep) {
  if (sweep.backward) return SweepBlocks<Gates, true, kBf16>(batch, hidden, sweep);
  SweepBlocks<Gates, false, kBf16>(batch, hidden, sweep);
}

// Returns null if the instruction set has no kernel for the precision.
template <typename Gates>
SweepKernel* SweepKernelFor(Precision precision) {
  if (!HasTileKernels(precision)) return nullptr;
  return precision == Precision::kFloat32 ? SweepBatch<Gates, false>
                                          : SweepBatch<Gates, kTilesWiden>;
}

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_RECURRENT_SWEEP_INL_H_
