// Implements LstmGateKernel of kernels.h.

#include <algorithm>
#include <optional>

#include "gruve/lstm/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/lstm/gates_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/lstm/gates_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

// The gates of any cell are applied to this many units at a time, one activation after another.
constexpr int64_t kChunkUnits = 256;

// The data of one sequence's frame.
struct LstmRow {
  const float* from_input;
  const float* from_state;
  const float* cell;
  float* next_cell;
  float* next;    // The next state, or the operand of the projection.
  float* output;  // May be null.
  int64_t output_size;
};

template <int kCount>
HWY_INLINE void ApplyStandardGates(const LstmRow& row, int64_t first) {
  Vec x[kCount][kLstmGateCount];
  Vec h[kCount][kLstmGateCount];
  Vec cells[kCount];
  Vec states[kCount];
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    const int64_t unit = first + i * kLanes;
    GRUVE_UNROLLED for (int gate = 0; gate < kLstmGateCount; ++gate) {
      x[i][gate] = hn::Load(kFloats, row.from_input + kLstmGateCount * unit + gate * kLanes);
      h[i][gate] = hn::Load(kFloats, row.from_state + kLstmGateCount * unit + gate * kLanes);
    }
    cells[i] = hn::LoadU(kFloats, row.cell + unit);
  }
  AdvanceLstmVectors(x, h, cells, states);
  GRUVE_UNROLLED for (int i = 0; i < kCount; ++i) {
    const int64_t unit = first + i * kLanes;
    hn::StoreU(cells[i], kFloats, row.next_cell + unit);
    StoreUnits(kFloats, states[i], unit, row.output_size, row.next, row.output);
  }
}

// Sets `to` to the argument of a gate's activation, for `count` units from `first` on.
HWY_NOINLINE void SumGate(const LstmRow& row, LstmGate gate, const float* peephole,
                          const float* cell, int64_t first, int64_t count, float* to) {
  for (int64_t unit = first; unit < first + count; unit += kLanes, to += kLanes) {
    const int64_t column = kLstmGateCount * unit + gate * kLanes;
    Vec sum =
        hn::Load(kFloats, row.from_input + column) + hn::Load(kFloats, row.from_state + column);
    if (peephole != nullptr) {
      sum = hn::MulAdd(hn::Load(kFloats, peephole + unit), hn::LoadU(kFloats, cell + unit), sum);
    }
    hn::Store(sum, kFloats, to);
  }
}

void ApplyAnyGates(const LstmGates& gates, const LstmRow& row, int64_t first, int64_t count) {
  const LstmCell& cell = gates.cell;
  const auto gate_values = [&](LstmGate gate, LstmPeephole peephole, const float* seen,
                               float* to) HWY_ATTR {
    const Tensor& all = gates.peepholes;
    const float* weights = all.IsDefined() ? all.data<float>() + peephole * all.size(1) : nullptr;
    SumGate(row, gate, weights, seen, first, count, to);
    ClipAndActivate(cell.clip, cell.gate_activation, to, count);
  };
  HWY_ALIGN float gate[kChunkUnits];
  HWY_ALIGN float forget[kChunkUnits];
  HWY_ALIGN float values[kChunkUnits];
  gate_values(kLstmInput, kInputPeephole, row.cell, gate);
  if (!cell.coupled_gates) gate_values(kLstmForget, kForgetPeephole, row.cell, forget);
  SumGate(row, kLstmCandidate, nullptr, nullptr, first, count, values);
  ClipAndActivate(cell.clip, cell.candidate_activation, values, count);
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec input = hn::Load(kFloats, gate + i);
    const Vec keep = cell.coupled_gates ? Splat(1) - input : hn::Load(kFloats, forget + i);
    const Vec next = hn::MulAdd(keep, hn::LoadU(kFloats, row.cell + first + i),
                                input * hn::Load(kFloats, values + i));
    hn::StoreU(next, kFloats, row.next_cell + first + i);
    hn::Store(next, kFloats, values + i);
  }
  gate_values(kLstmOutput, kOutputPeephole, row.next_cell, gate);
  ClipAndActivate(std::nullopt, cell.output_activation, values, count);
  for (int64_t i = 0; i < count; i += kLanes) {
    StoreUnits(kFloats, hn::Load(kFloats, gate + i) * hn::Load(kFloats, values + i), first + i,
               row.output_size, row.next, row.output);
  }
}

void ApplyLstmGates(const LstmGates& gates, const FrameBatch& batch, const GateBuffers& buffers) {
  constexpr int kVectors = 2;
  for (int64_t i = 0; i < batch.count; ++i) {
    const LstmRow row = {
        .from_input = batch.from_input + i * kLstmGateCount * batch.width,
        .from_state = buffers.from_state + i * kLstmGateCount * batch.width,
        .cell = batch.cells[i],
        .next_cell = batch.next_cells[i],
        .next = gates.projected ? buffers.late_operands + i * batch.width : batch.next_states[i],
        .output = gates.projected ? nullptr : batch.outputs[i],
        .output_size = batch.output_size};
    int64_t unit = batch.first;
    if (gates.standard) {
      for (; unit + kVectors * kLanes <= batch.end; unit += kVectors * kLanes) {
        ApplyStandardGates<kVectors>(row, unit);
      }
      if (unit < batch.end) ApplyStandardGates<1>(row, unit);
    } else {
      for (; unit < batch.end; unit += kChunkUnits) {
        ApplyAnyGates(gates, row, unit, std::min(kChunkUnits, batch.end - unit));
      }
    }
  }
}

void StoreProjection(const FrameBatch& batch, const GateBuffers& buffers) {
  for (int64_t row = 0; row < batch.count; ++row) {
    const float* projected = buffers.from_late + row * batch.width;
    for (int64_t i = batch.first; i < batch.end; i += kLanes) {
      StoreUnits(kFloats, hn::Load(kFloats, projected + i), i, batch.output_size,
                 batch.next_states[row], batch.outputs[row]);
    }
  }
}

LstmGateKernel TargetLstmGateKernel() { return {ApplyLstmGates, StoreProjection}; }

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetLstmGateKernel);

LstmGateKernel BestLstmGateKernel() { return HWY_DYNAMIC_DISPATCH(TargetLstmGateKernel)(); }

}  // namespace gruve
#endif
