// Implements StepKernel of recurrent/fused_kernels.h.

#include "gruve/lstm/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/lstm/step_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/lstm/gates_inl.h"
#include "gruve/recurrent/step_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

StepKernel* TargetLstmStepKernel(Precision precision) {
  return StepKernelFor<LstmTileGates>(precision);
}

DotKernel::Multiply* TargetLstmStepMultiply(Precision precision) {
  return StepMultiplyFor<LstmTileGates>(precision);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetLstmStepKernel);
HWY_EXPORT(TargetLstmStepMultiply);

StepKernel* BestLstmStepKernel(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetLstmStepKernel)(precision);
}

DotKernel::Multiply* BestLstmStepMultiply(Precision precision) {
  return HWY_DYNAMIC_DISPATCH(TargetLstmStepMultiply)(precision);
}

}  // namespace gruve
#endif
