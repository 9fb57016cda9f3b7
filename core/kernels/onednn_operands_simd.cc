// Conversions of the operands and results of OneDnnMatmul.

#include <algorithm>
#include <array>

#include "gruve/kernels/onednn_matmul.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/kernels/onednn_operands_simd.cc"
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

float TargetRoundToInt8(const float* from, int64_t count, int8_t* to) {
  const int64_t whole = count - count % kLanes;
  std::array<float, kLanes> rest{};
  std::copy(from + whole, from + count, rest.begin());
  // As integers, magnitudes keep their order, and infinity and NaN come last.
  auto most = hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, rest.data())));
  for (int64_t i = 0; i < whole; i += kLanes) {
    most = hn::Max(most, hn::BitCast(kInts, hn::Abs(hn::LoadU(kFloats, from + i))));
  }
  const float limit = hn::GetLane(hn::BitCast(kFloats, hn::MaxOfLanes(kInts, most)));
  const Vec inverse = Splat(limit > 1e-30F ? 127 / limit : 0);
  const auto round = [&](const float* values, int8_t* rounded) HWY_ATTR {
    const hn::Rebind<int8_t, Floats> bytes;
    hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(hn::LoadU(kFloats, values) * inverse)), bytes,
               rounded);
  };
  for (int64_t i = 0; i < whole; i += kLanes) round(from + i, to + i);
  std::array<int8_t, kLanes> last{};
  round(rest.data(), last.data());
  std::copy_n(last.begin(), count - whole, to + whole);
  return limit / 127 + limit * 0;
}

void TargetScaleSums(float* sums, int64_t count, float row_scale, const float* scales,
                     const float* bias) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vec sum = hn::ConvertTo(kFloats, hn::BitCast(kInts, hn::LoadU(kFloats, sums + i)));
    const Vec scale = hn::LoadU(kFloats, scales + i) * Splat(row_scale);
    hn::StoreU(hn::MulAdd(sum, scale, hn::LoadU(kFloats, bias + i)), kFloats, sums + i);
  }
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(TargetRoundToBFloat16);
HWY_EXPORT(TargetRoundToInt8);
HWY_EXPORT(TargetScaleSums);

void RoundToBFloat16(const float* from, int64_t count, BFloat16* to) {
  HWY_DYNAMIC_DISPATCH(TargetRoundToBFloat16)(from, count, to);
}

float RoundToInt8(const float* from, int64_t count, int8_t* to) {
  return HWY_DYNAMIC_DISPATCH(TargetRoundToInt8)(from, count, to);
}

void ScaleSums(std::span<float> sums, float row_scale, const float* scales, const float* bias) {
  HWY_DYNAMIC_DISPATCH(TargetScaleSums)(sums.data(), std::ssize(sums), row_scale, scales, bias);
}

}  // namespace gruve
#endif
