// Implements NarrowKernel of recurrent/fused_kernels.h. Values move between the sequences and the
// lanes in quads of four, since shuffles within 128 bits are cheap.

#include <algorithm>
#include <array>

#include "gruve/gru/kernels.h"
#include "gruve/recurrent/sequences.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/narrow_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/gates_inl.h"
#include "gruve/kernels/transpose_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

#if HWY_TARGET != HWY_SCALAR

constexpr int64_t kMaxNarrowUnits = std::min<int64_t>(8, kLanes);
constexpr int64_t kMaxNarrowInputs = 32;

// Loads four values from `offset` on, from every fourth of `rows`.
template <typename D>
HWY_INLINE hn::Vec<D> GatherQuads(D d, const float* const* rows, int64_t offset) {
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 2; kHalf >= 4) {
    const hn::Half<D> half;
    return hn::Combine(d, GatherQuads(half, rows + kHalf, offset), GatherQuads(half, rows, offset));
  } else {
    return hn::LoadU(d, rows[0] + offset);
  }
}

template <typename D>
HWY_INLINE void ScatterQuads(D d, hn::Vec<D> values, float* const* rows, int64_t offset) {
  if constexpr (constexpr int kHalf = hn::MaxLanes(D()) / 2; kHalf >= 4) {
    const hn::Half<D> half;
    ScatterQuads(half, hn::LowerHalf(half, values), rows, offset);
    ScatterQuads(half, hn::UpperHalf(half, values), rows + kHalf, offset);
  } else {
    hn::StoreU(values, d, rows[0] + offset);
  }
}

// Sets vector i of `lanes` to value `offset` + i of each row.
HWY_INLINE void ReadIntoLanes(const float* const* rows, int64_t offset, int64_t count,
                              float* lanes) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    Vec quads[4];
    GRUVE_UNROLLED for (int q = 0; q < 4; ++q) quads[q] =
        GatherQuads(kFloats, rows + q, offset + i);
    TransposeQuads(kFloats, quads);
    GRUVE_UNROLLED for (int q = 0; q < 4; ++q)
        hn::Store(quads[q], kFloats, lanes + (i + q) * kLanes);
  }
  for (; i < count; ++i) {
    for (int64_t row = 0; row < kLanes; ++row) lanes[i * kLanes + row] = rows[row][offset + i];
  }
}

HWY_INLINE void WriteFromLanes(const float* lanes, int64_t count, float* const* rows,
                               int64_t offset) {
  int64_t i = 0;
  for (; i + 4 <= count; i += 4) {
    Vec quads[4];
    GRUVE_UNROLLED for (int q = 0; q < 4; ++q) quads[q] =
        hn::Load(kFloats, lanes + (i + q) * kLanes);
    TransposeQuads(kFloats, quads);
    GRUVE_UNROLLED for (int q = 0; q < 4; ++q)
        ScatterQuads(kFloats, quads[q], rows + q, offset + i);
  }
  for (; i < count; ++i) {
    for (int64_t row = 0; row < kLanes; ++row) rows[row][offset + i] = lanes[i * kLanes + row];
  }
}

// Computes the products for the four units from `unit` on. The layer has one panel.
HWY_INLINE void SumInLanes(const float* lanes, const PanelView& panel, int64_t unit,
                           Vec (&sums)[4][kGateCount]) {
  GRUVE_UNROLLED for (int i = 0; i < 4 * kGateCount; ++i) {
    sums[i % 4][i / 4] = Splat(panel.bias[i / 4 * kLanes + unit + i % 4]);
  }
  const float* weights = panel.weights + unit;
  for (int64_t k = 0; k < panel.depth; ++k, weights += kGateCount * kLanes) {
    const Vec x = hn::Load(kFloats, lanes + k * kLanes);
    GRUVE_UNROLLED for (int i = 0; i < 4 * kGateCount; ++i) {
      sums[i % 4][i / 4] =
          hn::MulAdd(x, Splat(weights[i / 4 * kLanes + i % 4]), sums[i % 4][i / 4]);
    }
  }
}

HWY_INLINE void StepInLanes(const float* input, const float* state, const StepPanels& panels,
                            float* next) {
  for (int64_t unit = 0; unit < panels.hidden.depth; unit += 4) {
    Vec from_input[4][kGateCount];
    Vec from_state[4][kGateCount];
    Vec states[4];
    SumInLanes(input, panels.input, unit, from_state);
    GRUVE_UNROLLED for (int i = 0; i < 4 * kGateCount; ++i) from_input[i % 4][i / 4] =
        from_state[i % 4][i / 4];
    // Forces the copy into memory, so that GCC does not spill the next sums instead.
    asm("" : "+m"(from_input));
    SumInLanes(state, panels.hidden, unit, from_state);
    GRUVE_UNROLLED for (int i = 0; i < 4; ++i) states[i] =
        hn::Load(kFloats, state + (unit + i) * kLanes);
    AdvanceVectors(from_input, from_state, states);
    GRUVE_UNROLLED for (int i = 0; i < 4; ++i)
        hn::Store(states[i], kFloats, next + (unit + i) * kLanes);
  }
}

// Runs the next `count` sequences, which are at most kLanes. Spare lanes repeat the last one.
HWY_NOINLINE void RunInLanes(const RecurrentPass& pass, Sequences& sequences, int64_t count,
                             const StepPanels& panels) {
  std::array<const float*, kLanes> inputs;
  std::array<const float*, kLanes> initial_states;
  std::array<float*, kLanes> outputs;
  std::array<float*, kLanes> final_states;
  Sequence sequence = {};
  for (int64_t lane = 0; lane < kLanes; ++lane) {
    if (lane < count) sequence = sequences.Next(/*has_cell_state=*/false);
    inputs[lane] = sequence.input;
    initial_states[lane] = sequence.initial_state;
    outputs[lane] = sequence.output;
    final_states[lane] = sequence.final_state;
  }
  const int64_t units = panels.hidden.depth;
  HWY_ALIGN float input[kMaxNarrowInputs * kLanes];
  HWY_ALIGN float states[2][kMaxNarrowUnits * kLanes];
  GRUVE_UNROLLED for (int64_t i = 0; i < kMaxNarrowUnits; ++i)
      hn::Store(hn::Zero(kFloats), kFloats, states[0] + i * kLanes);
  if (initial_states[0] != nullptr) ReadIntoLanes(initial_states.data(), 0, units, states[0]);
  for (int64_t done = 0; done < sequences.frames(); ++done) {
    const int64_t frame = sequences.FrameAfter(done);
    float* const next = states[(done + 1) % 2];
    ReadIntoLanes(inputs.data(), frame * pass.input.dims().stride(1), panels.input.depth, input);
    StepInLanes(input, states[done % 2], panels, next);
    if (outputs[0] != nullptr)
      WriteFromLanes(next, units, outputs.data(), frame * pass.output.dims().stride(1));
  }
  WriteFromLanes(states[sequences.frames() % 2], units, final_states.data(), 0);
}

void RunNarrowLayer(const RecurrentPass& pass, Sequences& sequences, int64_t count,
                    const StepPanels& panels) {
  for (; count > 0; count -= kLanes) RunInLanes(pass, sequences, std::min(count, kLanes), panels);
}

NarrowKernel TargetGruNarrowKernel(const GruCell& cell) {
  if (cell.hidden_size > kMaxNarrowUnits || cell.input_size > kMaxNarrowInputs) return {};
  return {RunNarrowLayer, /*min_rows=*/cell.hidden_size <= 4 ? 4 : 6};
}

#else

NarrowKernel TargetGruNarrowKernel(const GruCell& /*cell*/) { return {}; }

#endif

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGruNarrowKernel);

NarrowKernel BestGruNarrowKernel(const GruCell& cell) {
  return HWY_DYNAMIC_DISPATCH(TargetGruNarrowKernel)(cell);
}

}  // namespace gruve
#endif
