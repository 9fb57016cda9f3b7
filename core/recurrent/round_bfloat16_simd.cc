#include "gruve/recurrent/onednn_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/recurrent/round_bfloat16_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

void TargetRoundToBFloat16(const float* from, int64_t count, BFloat16* to) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::Rebind<uint16_t, Floats> halves;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const Vec values = hn::LoadU(kFloats, from + i);
    const auto bits = hn::BitCast(words, values);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded =
        hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)),
                       hn::Or(bits, hn::Set(words, 0x400000)), bits + hn::Set(words, 0x7fff) + odd);
    hn::StoreU(hn::DemoteTo(halves, hn::BitCast(kInts, hn::ShiftRight<16>(rounded))), halves,
               &to[i].bits);
  }
  for (; i < count; ++i) to[i] = BFloat16(from[i]);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetRoundToBFloat16);

void RoundToBFloat16(const float* from, int64_t count, BFloat16* to) {
  HWY_DYNAMIC_DISPATCH(TargetRoundToBFloat16)(from, count, to);
}

}  // namespace gruve
#endif
