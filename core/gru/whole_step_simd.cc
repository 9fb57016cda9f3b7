#include <algorithm>

#include "gruve/gru/whole_step.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/whole_step_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/step_tile_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

constexpr int kStepRows = HWY_TARGET <= HWY_AVX3 || HWY_TARGET == HWY_NEON ? 8 : 4;

template <bool kHalf, int kRows, int kPanels>
HWY_NOINLINE void StepTile(const Wave& wave, const StepPanels& panels, int64_t row, int64_t panel,
                           int64_t next_panel = 0) {
  const auto& [input, hidden, split] = panels;
  const Lookahead ahead = {next_panel, row / kRows % Lookahead::kParts};
  StepSums<kHalf, kRows, kPanels> sums, from_input;
  if (wave.from_input == nullptr) {
    sums.Load(input.bias, panel);
    sums.AddTerms(wave.inputs + row, input, panel, 0, input.depth, 0, ahead);
  } else {
    sums.Load(wave.from_input + row * kGateCount * wave.width, panel, kGateCount * wave.width);
  }
  from_input.SetAside(sums);

  const int64_t lower_end = split ? BlockEnd(hidden, panel) : hidden.depth;
  sums.Load(hidden.bias, panel);
  sums.AddTerms(wave.states + row, hidden, panel, 0, lower_end, 0, ahead);
  if (kPanels <= kBlockPanels && split) {
    StepSums<kHalf, kRows, kPanels> lower;
    lower.SetAside(sums);
    sums.Clear();
    sums.template AddTerms<true>(wave.states + row, hidden, panel, lower_end, hidden.depth,
                                 hidden.depth, ahead);
    sums.Add(lower);
  }
  sums.Advance(from_input, wave, hidden.depth, row, panel);
}

// One panel of every row. The panel stays in cache for all of them.
template <bool kHalf>
HWY_INLINE void StepRows(const Wave& wave, const StepPanels& panels, int64_t panel,
                         int64_t next_panel) {
  int64_t row = 0;
  for (; row + kStepRows <= wave.count; row += kStepRows)
    StepTile<kHalf, kStepRows, 1>(wave, panels, row, panel, next_panel);
  if (kStepRows > 4 && row + 4 <= wave.count) {
    StepTile<kHalf, 4, 1>(wave, panels, row, panel);
    row += 4;
  }
  if (wave.count - row == 3) StepTile<kHalf, 3, 1>(wave, panels, row, panel);
  if (wave.count - row == 2) StepTile<kHalf, 2, 1>(wave, panels, row, panel);
  if (wave.count - row == 1) StepTile<kHalf, 1, 1>(wave, panels, row, panel);
}

// Few rows take several panels at once, so that enough sums hide the latency of an FMA.
template <bool kHalf>
void StepWave(const Wave& wave, const StepPanels& panels, bool backward) {
  const int64_t most = wave.count > 2 ? 1 : wave.count == 2 || panels.split ? kBlockPanels : 4;
  const int64_t first = static_cast<uint64_t>(wave.first) / kLanes;
  const int64_t total = static_cast<uint64_t>(wave.end) / kLanes - first;
  const int64_t last = (total - 1) & -most;
  for (int64_t done = 0; done < total; done += most) {
    int64_t panel = first + (backward ? last - done : done);
    const int64_t count = std::min(most, first + total - panel);
    if (count == 4) StepTile<kHalf, 1, 4>(wave, panels, 0, panel);
    if (count & 2) {
      (wave.count == 1 ? StepTile<kHalf, 1, 2> : StepTile<kHalf, 2, 2>)(wave, panels, 0, panel, 0);
      panel += 2;
    }
    if (count & 1) {
      const int64_t next_panel = std::clamp(panel + (backward ? -1 : 1), first, first + total - 1);
      StepRows<kHalf>(wave, panels, panel, next_panel);
    }
  }
}

StepKernel* TargetStepKernel(Precision precision) {
  if (precision == Precision::kFloat32) return StepWave<false>;
  return kTilesWiden && precision == Precision::kBFloat16 ? StepWave<kTilesWiden> : nullptr;
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetStepKernel);

StepKernel* BestStepKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetStepKernel)(precision);
}

}  // namespace gruve
#endif
