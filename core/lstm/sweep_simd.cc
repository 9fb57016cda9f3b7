// Implements SweepKernel of recurrent/fused_kernels.h.

#include "gruve/lstm/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/lstm/sweep_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/lstm/gates_inl.h"
#include "gruve/recurrent/sweep_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

SweepKernel* TargetLstmSweepKernel(Precision precision) {
  return SweepKernelFor<LstmTileGates>(precision);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetLstmSweepKernel);

SweepKernel* BestLstmSweepKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetLstmSweepKernel)(precision);
}

}  // namespace gruve
#endif
