// Implements RnnGateKernel of kernels.h.

#include "gruve/rnn/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/rnn/gates_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/recurrent/units_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

void AdvanceRnn(const RnnCell& cell, const FrameBatch& batch, const GateBuffers& buffers) {
  const int64_t first = batch.first;
  const int64_t end = batch.end;
  for (int64_t row = 0; row < batch.count; ++row) {
    const float* x = batch.from_input + row * batch.width;
    float* sums = buffers.from_state + row * batch.width;
    for (int64_t i = first; i < end; i += kLanes) {
      hn::Store(hn::Load(kFloats, x + i) + hn::Load(kFloats, sums + i), kFloats, sums + i);
    }
    ClipAndActivate(cell.clip, cell.activation, sums + first, end - first);
    for (int64_t i = first; i < end; i += kLanes) {
      StoreUnits(kFloats, hn::Load(kFloats, sums + i), i, batch.output_size, batch.next_states[row],
                 batch.outputs[row]);
    }
  }
}

RnnGateKernel* TargetRnnGateKernel() { return AdvanceRnn; }

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetRnnGateKernel);

RnnGateKernel* BestRnnGateKernel() { return HWY_DYNAMIC_DISPATCH(TargetRnnGateKernel)(); }

}  // namespace gruve
#endif
