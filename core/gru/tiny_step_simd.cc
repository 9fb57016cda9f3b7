// Implements TinyStepKernel of recurrent/fused_kernels.h. A vector is treated as several quads. A
// quad is 128 bits, and holds four units of one sequence. Shuffles within a quad are cheap, so
// sequences lie side by side with no transposition.

#include <algorithm>

#include "gruve/gru/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/tiny_step_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/gates_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

#if HWY_TARGET <= HWY_AVX2

constexpr int kQuads = kLanes / 4;
constexpr int kTinyVectors = 2;
constexpr int kTinyRows = kTinyVectors * kQuads;

// Loads a quad from each row: its four values from `index` on or, with kSplat, that value 4 times.
template <bool kSplat, typename D>
HWY_INLINE hn::Vec<D> GatherQuads(D d, const float* const* rows, int64_t index) {
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 8; kHalf > 0) {
    const hn::Half<D> half;
    return hn::Combine(d, GatherQuads<kSplat>(half, rows + kHalf, index),
                       GatherQuads<kSplat>(half, rows, index));
  } else {
    return kSplat ? hn::Set(d, rows[0][index]) : hn::LoadU(d, rows[0] + index);
  }
}

template <typename D>
HWY_INLINE void ScatterQuads(D d, hn::Vec<D> values, int64_t unit, int64_t units,
                             float* const* states, float* const* outputs) {
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 8; kHalf > 0) {
    const hn::Half<D> half;
    ScatterQuads(half, hn::LowerHalf(half, values), unit, units, states, outputs);
    ScatterQuads(half, hn::UpperHalf(half, values), unit, units, states + kHalf, outputs + kHalf);
  } else {
    StoreUnits(d, values, unit, units, *states, *outputs);
  }
}

// Adds the terms of one matrix row, whose input is lane kLane of each quad.
template <int kLane>
HWY_INLINE void AddTerms(const Vec (&in)[kTinyVectors], const float* weights,
                         Vec (&sums)[kTinyVectors][kGateCount]) {
  GRUVE_UNROLLED for (int g = 0; g < kGateCount; ++g) {
    const Vec w = hn::LoadDup128(kFloats, weights + (kLane * kGateCount + g) * kLanes);
    GRUVE_UNROLLED for (int v = 0; v < kTinyVectors; ++v) {
      sums[v][g] = hn::MulAdd(hn::Broadcast<kLane>(in[v]), w, sums[v][g]);
    }
  }
}

HWY_INLINE void SumQuads(const float* const* rows, const PanelView& panel, int64_t unit,
                         Vec (&sums)[kTinyVectors][kGateCount]) {
  GRUVE_UNROLLED for (int i = 0; i < kTinyVectors * kGateCount; ++i) {
    sums[i / kGateCount][i % kGateCount] =
        hn::LoadDup128(kFloats, panel.bias + i % kGateCount * kLanes + unit);
  }
  const float* weights = panel.weights + unit;
  Vec in[kTinyVectors];
  int64_t k = 0;
  for (; k + 4 <= panel.depth; k += 4, weights += 4 * kLanes * kGateCount) {
    GRUVE_UNROLLED for (int v = 0; v < kTinyVectors; ++v) {
      in[v] = GatherQuads<false>(kFloats, rows + v * kQuads, k);
    }
    AddTerms<0>(in, weights, sums);
    AddTerms<1>(in, weights, sums);
    AddTerms<2>(in, weights, sums);
    AddTerms<3>(in, weights, sums);
  }
  for (; k < panel.depth; ++k, weights += kLanes * kGateCount) {
    GRUVE_UNROLLED for (int v = 0; v < kTinyVectors; ++v) {
      in[v] = GatherQuads<true>(kFloats, rows + v * kQuads, k);
    }
    AddTerms<0>(in, weights, sums);
  }
}

// Advances kTinyRows sequences, from `row` on.
HWY_NOINLINE void StepTinyTile(const FrameBatch& batch, const StepPanels& panels, int64_t row) {
  const int64_t units = panels.hidden.depth;
  for (int64_t unit = 0; unit < units; unit += 4) {
    Vec from_input[kTinyVectors][kGateCount];
    Vec from_state[kTinyVectors][kGateCount];
    Vec states[kTinyVectors];
    SumQuads(batch.inputs + row, panels.input, unit, from_input);
    SumQuads(batch.states + row, panels.hidden, unit, from_state);
    GRUVE_UNROLLED for (int v = 0; v < kTinyVectors; ++v) {
      states[v] = GatherQuads<false>(kFloats, batch.states + row + v * kQuads, unit);
    }
    AdvanceVectors(from_input, from_state, states);
    GRUVE_UNROLLED for (int v = 0; v < kTinyVectors; ++v) {
      const int64_t first = row + v * kQuads;
      ScatterQuads(kFloats, states[v], unit, units, batch.next_states + first,
                   batch.outputs + first);
    }
  }
}

void StepTinyBatch(const FrameBatch& batch, const StepPanels& panels, bool /*backward*/) {
  // The last tile may overlap the one before, whose results it writes again.
  for (int64_t row = 0; row < batch.count; row += kTinyRows) {
    StepTinyTile(batch, panels, std::min(row, batch.count - kTinyRows));
  }
}

TinyStepKernel TargetGruTinyStepKernel(const GruCell& cell) {
  if (cell.hidden_size > kLanes / 2) return {};
  return {StepTinyBatch, kTinyRows};
}

#else

TinyStepKernel TargetGruTinyStepKernel(const GruCell& /*cell*/) { return {}; }

#endif

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGruTinyStepKernel);

TinyStepKernel BestGruTinyStepKernel(const GruCell& cell) {
  return HWY_DYNAMIC_DISPATCH(TargetGruTinyStepKernel)(cell);
}

}  // namespace gruve
#endif
