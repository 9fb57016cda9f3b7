// Implements StepKernel of recurrent/fused_kernels.h.

#include <algorithm>

#include "gruve/gru/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/step_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/step_tile_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

constexpr int kStepRows = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 4;

template <bool kBf16, int kRows, int kPanels>
HWY_NOINLINE void StepTile(const FrameBatch& batch, const StepPanels& panels, int64_t row,
                           int64_t panel, int64_t next_panel = 0) {
  const auto& [input, hidden, split] = panels;
  const Prefetch ahead = {next_panel, row / kRows % Prefetch::kParts};
  StepSums<kBf16, kRows, kPanels> sums, from_input;
  if (batch.from_input == nullptr) {
    sums.Load(input.bias, panel);
    sums.AddTerms(batch.inputs + row, input, panel, 0, input.depth, 0, ahead);
  } else {
    sums.Load(batch.from_input + row * kGateCount * batch.width, panel, kGateCount * batch.width);
  }
  from_input.SpillCopyOf(sums);

  const int64_t lower_end = split ? BlockEnd(hidden, panel) : hidden.depth;
  sums.Load(hidden.bias, panel);
  sums.AddTerms(batch.states + row, hidden, panel, 0, lower_end, 0, ahead);
  if (kPanels <= kBlockPanels && split) {
    StepSums<kBf16, kRows, kPanels> lower;
    lower.SpillCopyOf(sums);
    sums.Clear();
    sums.template AddTerms<true>(batch.states + row, hidden, panel, lower_end, hidden.depth,
                                 hidden.depth, ahead);
    sums.Add(lower);
  }
  sums.Advance(from_input, batch, hidden.depth, row, panel);
}

// Computes one panel for every row. The panel stays in cache for all of them.
template <bool kBf16>
HWY_INLINE void StepRows(const FrameBatch& batch, const StepPanels& panels, int64_t panel,
                         int64_t next_panel) {
  int64_t row = 0;
  for (; row + kStepRows <= batch.count; row += kStepRows)
    StepTile<kBf16, kStepRows, 1>(batch, panels, row, panel, next_panel);
  if (kStepRows > 4 && row + 4 <= batch.count) {
    StepTile<kBf16, 4, 1>(batch, panels, row, panel);
    row += 4;
  }
  if (batch.count - row == 3) StepTile<kBf16, 3, 1>(batch, panels, row, panel);
  if (batch.count - row == 2) StepTile<kBf16, 2, 1>(batch, panels, row, panel);
  if (batch.count - row == 1) StepTile<kBf16, 1, 1>(batch, panels, row, panel);
}

// With one or two rows, a tile spans several panels, so that its sums hide the latency of an FMA.
template <bool kBf16>
void StepBatch(const FrameBatch& batch, const StepPanels& panels, bool backward) {
  const int64_t most = batch.count > 2 ? 1 : batch.count == 2 || panels.split ? kBlockPanels : 4;
  const int64_t first = static_cast<uint64_t>(batch.first) / kLanes;
  const int64_t total = static_cast<uint64_t>(batch.end) / kLanes - first;
  const int64_t last = (total - 1) & -most;
  for (int64_t done = 0; done < total; done += most) {
    int64_t panel = first + (backward ? last - done : done);
    const int64_t count = std::min(most, first + total - panel);
    if (count == 4) StepTile<kBf16, 1, 4>(batch, panels, 0, panel);
    if (count & 2) {
      (batch.count == 1 ? StepTile<kBf16, 1, 2> : StepTile<kBf16, 2, 2>)(batch, panels, 0, panel,
                                                                         0);
      panel += 2;
    }
    if (count & 1) {
      const int64_t next_panel = std::clamp(panel + (backward ? -1 : 1), first, first + total - 1);
      StepRows<kBf16>(batch, panels, panel, next_panel);
    }
  }
}

StepKernel* TargetGruStepKernel(Precision precision) {
  if (precision == Precision::kFloat32) return StepBatch<false>;
  return kTilesWiden && precision == Precision::kBFloat16 ? StepBatch<kTilesWiden> : nullptr;
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGruStepKernel);

StepKernel* BestGruStepKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetGruStepKernel)(precision);
}

}  // namespace gruve
#endif
