// Implements GruGateKernel of kernels.h.

#include "gruve/gru/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/gates_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/gates_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// Clips and activates the batch's units of one row.
void ActivateUnits(const GruCell& cell, const FrameBatch& batch, const Activation& activation,
                   float* row) {
  ClipAndActivate(cell.clip, activation, row + batch.first, batch.end - batch.first);
}

// Writes z to `updates`. To `resets`, it writes r ⊙ h for reset-before, or the whole argument of
// the candidate's activation for reset-after.
template <bool kStandard, ResetForm kForm>
HWY_INLINE void ComputeGates(const GruCell& cell, const FrameBatch& batch,
                             const GateBuffers& buffers, int64_t row, float* updates,
                             float* resets) {
  constexpr bool kAfter = kForm == ResetForm::kAfter;
  constexpr int64_t kProducts = kAfter ? kGateCount : kCandidateGate;
  const float* x = batch.from_input + row * kGateCount * batch.width;
  const float* h = buffers.from_state + row * kProducts * batch.width;
  const float* state = batch.states[row];
  const int64_t end = batch.end;
  if constexpr (!kStandard) {
    for (int64_t i = batch.first; i < end; i += kLanes) {
      const float* xs = x + kGateCount * i;
      const float* hs = h + kProducts * i;
      hn::Store(hn::Load(kFloats, xs) + hn::Load(kFloats, hs), kFloats, updates + i);
      hn::Store(hn::Load(kFloats, xs + kLanes) + hn::Load(kFloats, hs + kLanes), kFloats,
                resets + i);
    }
    ActivateUnits(cell, batch, cell.gate_activation, updates);
    ActivateUnits(cell, batch, cell.gate_activation, resets);
  }
  for (int64_t i = batch.first; i < end; i += kLanes) {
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
HWY_INLINE void BlendStates(const GruCell& cell, const FrameBatch& batch, int64_t row,
                            const float* updates, float* candidates) {
  const int64_t units = cell.hidden_size;
  const int64_t end = batch.end;
  const float* state = batch.states[row];
  float* next = batch.next_states[row];
  float* output = batch.outputs[row];
  if constexpr (!kStandard) ActivateUnits(cell, batch, cell.candidate_activation, candidates);
  for (int64_t i = batch.first; i < end; i += kLanes) {
    Vec candidate = hn::Load(kFloats, candidates + i);
    if constexpr (kStandard) candidate = Tanh(candidate);
    StoreUnits(kFloats,
               Blend(hn::Load(kFloats, updates + i), hn::LoadU(kFloats, state + i), candidate), i,
               units, next, output);
  }
}

template <bool kStandard>
void ResetBefore(const GruCell& cell, const FrameBatch& batch, const GateBuffers& buffers) {
  for (int64_t row = 0; row < batch.count; ++row) {
    const int64_t offset = row * batch.width;
    ComputeGates<kStandard, ResetForm::kBefore>(cell, batch, buffers, row, buffers.kept + offset,
                                                buffers.late_operands + offset);
  }
}

template <bool kStandard>
void AdvanceBefore(const GruCell& cell, const FrameBatch& batch, const GateBuffers& buffers) {
  for (int64_t row = 0; row < batch.count; ++row) {
    const float* x = batch.from_input + row * kGateCount * batch.width + 2 * kLanes;
    float* candidates = buffers.from_late + row * batch.width;
    for (int64_t i = batch.first; i < batch.end; i += kLanes) {
      hn::Store(hn::Load(kFloats, candidates + i) + hn::Load(kFloats, x + kGateCount * i), kFloats,
                candidates + i);
    }
    BlendStates<kStandard>(cell, batch, row, buffers.kept + row * batch.width, candidates);
  }
}

// Every sequence reuses the first row of the buffers, which then stays in the L1 cache.
template <bool kStandard>
void AdvanceAfter(const GruCell& cell, const FrameBatch& batch, const GateBuffers& buffers) {
  for (int64_t row = 0; row < batch.count; ++row) {
    ComputeGates<kStandard, ResetForm::kAfter>(cell, batch, buffers, row, buffers.kept,
                                               buffers.late_operands);
    BlendStates<kStandard>(cell, batch, row, buffers.kept, buffers.late_operands);
  }
}

template <bool kStandard>
GruGateKernel KernelFor(ResetForm form) {
  if (form == ResetForm::kAfter) return {nullptr, AdvanceAfter<kStandard>};
  return {ResetBefore<kStandard>, AdvanceBefore<kStandard>};
}

GruGateKernel TargetGruGateKernel(const GruCell& cell) {
  return HasStandardGates(cell) ? KernelFor<true>(cell.reset) : KernelFor<false>(cell.reset);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGruGateKernel);

GruGateKernel BestGruGateKernel(const GruCell& cell) {
  return HWY_DYNAMIC_DISPATCH(TargetGruGateKernel)(cell);
}

}  // namespace gruve
#endif
