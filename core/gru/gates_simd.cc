#include <optional>
#include <span>

#include "gruve/gru/gates.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/gates_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/gates_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// Clips and activates the wave's units of one row.
void ActivateUnits(const Wave& wave, const Activation& activation, float* row) {
  if (const std::optional<float> clip = wave.cell->clip) {
    for (int64_t i = wave.first; i < wave.end; i += kLanes) {
      hn::Store(Between(hn::Load(kFloats, row + i), -*clip, *clip), kFloats, row + i);
    }
  }
  const std::span units(row + wave.first, row + wave.end);
  Activate(activation, units, units);
}

// Leaves z in `updates`. In `resets`, it leaves r ⊙ h for reset-before, and the candidate's whole
// argument for reset-after.
template <bool kStandard, ResetForm kForm>
HWY_INLINE void OpenGates(const Wave& wave, const GateBuffers& buffers, int64_t row, float* updates,
                          float* resets) {
  constexpr bool kAfter = kForm == ResetForm::kAfter;
  constexpr int64_t kProducts = kAfter ? kGateCount : kCandidateGate;
  const float* x = wave.from_input + row * kGateCount * wave.width;
  const float* h = buffers.from_state + row * kProducts * wave.width;
  const float* state = wave.states[row];
  const int64_t end = wave.end;
  if constexpr (!kStandard) {
    for (int64_t i = wave.first; i < end; i += kLanes) {
      const float* xs = x + kGateCount * i;
      const float* hs = h + kProducts * i;
      hn::Store(hn::Load(kFloats, xs) + hn::Load(kFloats, hs), kFloats, updates + i);
      hn::Store(hn::Load(kFloats, xs + kLanes) + hn::Load(kFloats, hs + kLanes), kFloats,
                resets + i);
    }
    ActivateUnits(wave, wave.cell->gate_activation, updates);
    ActivateUnits(wave, wave.cell->gate_activation, resets);
  }
  for (int64_t i = wave.first; i < end; i += kLanes) {
    const float* xs = x + kGateCount * i;
    const float* hs = h + kProducts * i;
    Vec reset = hn::LoadU(kFloats, kAfter ? hs + 2 * kLanes : state + i);
    if constexpr (kStandard) {
      hn::Store(Sigmoid(hn::Load(kFloats, xs) + hn::Load(kFloats, hs)), kFloats, updates + i);
      reset /= SigmoidDivisor(hn::Load(kFloats, xs + kLanes) + hn::Load(kFloats, hs + kLanes));
    } else {
      reset *= hn::Load(kFloats, resets + i);
    }
    if constexpr (kAfter) reset += hn::Load(kFloats, xs + 2 * kLanes);
    hn::Store(reset, kFloats, resets + i);
  }
}

// `candidates` holds the arguments of g.
template <bool kStandard>
HWY_INLINE void BlendStates(const Wave& wave, int64_t row, const float* updates,
                            float* candidates) {
  const int64_t units = wave.cell->hidden_size;
  const int64_t end = wave.end;
  const float* state = wave.states[row];
  float* next = wave.next_states[row];
  float* output = wave.outputs[row];
  if constexpr (!kStandard) ActivateUnits(wave, wave.cell->candidate_activation, candidates);
  for (int64_t i = wave.first; i < end; i += kLanes) {
    Vec candidate = hn::Load(kFloats, candidates + i);
    if constexpr (kStandard) candidate = Tanh(candidate);
    StoreUnits(kFloats,
               Blend(hn::Load(kFloats, updates + i), hn::LoadU(kFloats, state + i), candidate), i,
               units, next, output);
  }
}

template <bool kStandard>
void ResetBefore(const Wave& wave, const GateBuffers& buffers) {
  for (int64_t row = 0; row < wave.count; ++row) {
    const int64_t offset = row * wave.width;
    OpenGates<kStandard, ResetForm::kBefore>(wave, buffers, row, buffers.updates + offset,
                                             buffers.resets + offset);
  }
}

template <bool kStandard>
void AdvanceBefore(const Wave& wave, const GateBuffers& buffers) {
  for (int64_t row = 0; row < wave.count; ++row) {
    const float* x = wave.from_input + row * kGateCount * wave.width + 2 * kLanes;
    float* candidates = buffers.from_reset + row * wave.width;
    for (int64_t i = wave.first; i < wave.end; i += kLanes) {
      hn::Store(hn::Load(kFloats, candidates + i) + hn::Load(kFloats, x + kGateCount * i), kFloats,
                candidates + i);
    }
    BlendStates<kStandard>(wave, row, buffers.updates + row * wave.width, candidates);
  }
}

// Every sequence goes through the buffers' first row, which stays in the first cache.
template <bool kStandard>
void AdvanceAfter(const Wave& wave, const GateBuffers& buffers) {
  for (int64_t row = 0; row < wave.count; ++row) {
    OpenGates<kStandard, ResetForm::kAfter>(wave, buffers, row, buffers.updates, buffers.resets);
    BlendStates<kStandard>(wave, row, buffers.updates, buffers.resets);
  }
}

template <bool kStandard>
GateKernel KernelFor(ResetForm form) {
  if (form == ResetForm::kAfter) return {nullptr, AdvanceAfter<kStandard>};
  return {ResetBefore<kStandard>, AdvanceBefore<kStandard>};
}

GateKernel TargetGateKernel(const GruCell& cell) {
  return HasStandardGates(cell) ? KernelFor<true>(cell.reset) : KernelFor<false>(cell.reset);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGateKernel);

GateKernel BestGateKernel(const GruCell& cell) {
  return HWY_DYNAMIC_DISPATCH(TargetGateKernel)(cell);
}

}  // namespace gruve
#endif
