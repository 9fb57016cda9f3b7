// Implements StepKernel of fused_kernels.h, for the `Gates` that step_tile_inl.h describes.

// Highway includes this once for each instruction set.
#if defined(GRUVE_RECURRENT_STEP_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_RECURRENT_STEP_INL_H_
#undef GRUVE_RECURRENT_STEP_INL_H_
#else
#define GRUVE_RECURRENT_STEP_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "gruve/recurrent/step_tile_inl.h"
#include "gruve/tensor/precision.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

template <typename Gates, bool kBf16, int kRows, int kPanels>
HWY_NOINLINE void StepTile(const FrameBatch& batch, const StepPanels& panels, int64_t row,
                           int64_t panel, int64_t next_panel = 0) {
  using Sums = StepSums<Gates, kBf16, kRows, kPanels>;
  constexpr bool kReadsCopy = kBf16 && !kTilesWiden;
  const PanelView& input = kReadsCopy ? panels.bfloat16_input : panels.input;
  const PanelView& hidden = kReadsCopy ? panels.bfloat16_hidden : panels.hidden;
  const bool split = panels.split;
  const Prefetch ahead = {next_panel, row / kRows % Sums::kPrefetchParts};
  Sums sums, from_input;
  if (batch.from_input == nullptr) {
    sums.Load(input.bias, panel);
    sums.AddTerms(batch.inputs + row, input, panel, 0, input.depth, 0, ahead);
  } else {
    sums.Load(batch.from_input + row * Gates::kGates * batch.width, panel,
              Gates::kGates * batch.width);
  }
  from_input.SpillCopyOf(sums);

  const int64_t lower_end = split ? BlockEnd(hidden, panel) : hidden.depth;
  sums.Load(hidden.bias, panel);
  sums.AddTerms(batch.states + row, hidden, panel, 0, lower_end, 0, ahead);
  if (kPanels <= kBlockPanels && split) {
    Sums lower;
    lower.SpillCopyOf(sums);
    sums.Clear();
    sums.template AddTerms<true>(batch.states + row, hidden, panel, lower_end, hidden.depth,
                                 hidden.depth, ahead);
    sums.Add(lower);
  }
  sums.Advance(from_input, batch, hidden.depth, row, panel);
}

// Covers `count` rows with tiles of one panel, and calls visit(a tile's height, its first row). The
// height is a std::integral_constant.
template <typename Gates, typename Visit>
HWY_INLINE void ForEachRowTile(int64_t count, const Visit& visit) {
  constexpr int kMaxRows = kMaxTileSums / Gates::kGates;
  // A tile of one or two rows waits for its weights, so 6 + 2 rows are cut as 4 + 4.
  const int64_t tall_end = kMaxRows == 6 && count % 6 != 0 && count % 6 <= 2 ? count - 6 : count;
  int64_t row = 0;
  for (; row + kMaxRows <= tall_end; row += kMaxRows)
    visit(std::integral_constant<int, kMaxRows>(), row);
  if constexpr (kMaxRows > 4) {
    for (; row + 4 <= count; row += 4) visit(std::integral_constant<int, 4>(), row);
  }
  if (count - row == 3) visit(std::integral_constant<int, 3>(), row);
  if (count - row == 2) visit(std::integral_constant<int, 2>(), row);
  if (count - row == 1) visit(std::integral_constant<int, 1>(), row);
}

// With one or two rows, a tile spans several panels, so that its sums hide the latency of an FMA.
// With more, each panel stays in cache while it is computed for every row.
template <typename Gates, bool kBf16>
void StepBatch(const FrameBatch& batch, const StepPanels& panels, bool backward) {
  constexpr bool kFourVectorsFit = 4 * Gates::kGates <= kMaxTileSums;
  constexpr bool kHasOneRow = kBf16 && !kTilesWiden;
  if constexpr (kHasOneRow) {
    if (batch.count > 1) return StepBatch<Gates, false>(batch, panels, backward);
  }
  int64_t most = batch.count > (kFourVectorsFit ? 2 : 1) ? 1 : kBlockPanels;
  if (kFourVectorsFit && batch.count == 1 && !panels.split) most = 4;
  const int64_t first = static_cast<uint64_t>(batch.first) / kLanes;
  const int64_t total = static_cast<uint64_t>(batch.end) / kLanes - first;
  const int64_t last = (total - 1) & -most;
  for (int64_t done = 0; done < total; done += most) {
    int64_t panel = first + (backward ? last - done : done);
    const int64_t count = std::min(most, first + total - panel);
    if constexpr (kFourVectorsFit) {
      if (count == 4) StepTile<Gates, kBf16, 1, 4>(batch, panels, 0, panel);
    }
    if (count & 2) {
      constexpr int kRows = kFourVectorsFit && !kHasOneRow ? 2 : 1;
      (batch.count == 1 ? StepTile<Gates, kBf16, 1, 2>
                        : StepTile<Gates, kBf16, kRows, 2>)(batch, panels, 0, panel, 0);
      panel += 2;
    }
    if (count & 1) {
      const int64_t next_panel = std::clamp(panel + (backward ? -1 : 1), first, first + total - 1);
      ForEachRowTile<Gates>(batch.count, [&](auto height, int64_t row) HWY_ATTR {
        StepTile<Gates, kBf16, kHasOneRow ? 1 : height(), 1>(batch, panels, row, panel, next_panel);
      });
    }
  }
}

template <typename Gates, bool kBf16, int kRows>
HWY_NOINLINE void MultiplyTile(const ProductRows& rows, const PanelView& panels, int64_t row,
                               int64_t panel, int64_t next_panel) {
  using Sums = StepSums<Gates, kBf16, kRows, 1>;
  Sums sums;
  sums.Load(panels.bias, panel);
  sums.AddTerms(rows.in + row, panels, panel, 0, panels.depth, 0,
                {next_panel, row / kRows % Sums::kPrefetchParts});
  sums.Store(rows.out + row * rows.out_stride, panel, rows.out_stride);
}

// A DotKernel::Multiply for the panels of a step. They must have a bias, and `in_step` must be 1.
template <typename Gates, bool kBf16>
void MultiplyStepPanels(const ProductRows& rows, const PanelView& panels, bool backward) {
  const int64_t total = panels.vectors / Gates::kGates;
  for (int64_t done = 0; done < total; ++done) {
    const int64_t panel = backward ? total - 1 - done : done;
    const int64_t next_panel = std::clamp<int64_t>(panel + (backward ? -1 : 1), 0, total - 1);
    ForEachRowTile<Gates>(rows.count, [&](auto height, int64_t row) HWY_ATTR {
      MultiplyTile<Gates, kBf16, height>(rows, panels, row, panel, next_panel);
    });
  }
}

// These return null if the instruction set has no kernel for the precision.
template <typename Gates>
StepKernel* StepKernelFor(Precision precision) {
  if (!HasTileKernels(precision)) return nullptr;
  return precision == Precision::kFloat32 ? StepBatch<Gates, false> : StepBatch<Gates, true>;
}
template <typename Gates>
DotKernel::Multiply* StepMultiplyFor(Precision precision) {
  if (!HasTileKernels(precision)) return nullptr;
  return precision == Precision::kFloat32 ? MultiplyStepPanels<Gates, false>
                                          : MultiplyStepPanels<Gates, kTilesWiden>;
}

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_RECURRENT_STEP_INL_H_
