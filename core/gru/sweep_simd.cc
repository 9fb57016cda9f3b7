// Implements SweepKernel of recurrent/fused_kernels.h.

#include "gruve/gru/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/gru/sweep_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/gru/gates_inl.h"
#include "gruve/recurrent/sweep_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

SweepKernel* TargetGruSweepKernel(Precision precision) {
  return SweepKernelFor<GruTileGates>(precision);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetGruSweepKernel);

SweepKernel* BestGruSweepKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetGruSweepKernel)(precision);
}

}  // namespace gruve
#endif
