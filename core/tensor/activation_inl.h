// Functions of one SIMD vector of floats, for *_simd.cc files. Each propagates NaN, and treats
// every lane alike. The polynomials are minimax fits of the relative error.

// Highway includes this once for each instruction set.
#if defined(GRUVE_TENSOR_ACTIVATION_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRUVE_TENSOR_ACTIVATION_INL_H_
#undef GRUVE_TENSOR_ACTIVATION_INL_H_
#else
#define GRUVE_TENSOR_ACTIVATION_INL_H_
#endif

#include <cstdint>
#include <limits>
#include <numbers>

#include "hwy/highway.h"

// Only a fully unrolled loop keeps an array in registers.
#define GRUVE_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
inline constexpr Floats kFloats;
inline constexpr hn::RebindToSigned<Floats> kInts;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloats);

HWY_INLINE Vec Splat(float value) { return hn::Set(kFloats, value); }

// Min and Max pass on a NaN only on x86, and only from their second argument.
HWY_INLINE Vec AtLeast(Vec x, float low) {
#if HWY_TARGET <= HWY_AVX2
  return hn::Max(Splat(low), x);
#else
  return hn::IfThenElse(x < Splat(low), Splat(low), x);
#endif
}

HWY_INLINE Vec AtMost(Vec x, float high) {
#if HWY_TARGET <= HWY_AVX2
  return hn::Min(Splat(high), x);
#else
  return hn::IfThenElse(x > Splat(high), Splat(high), x);
#endif
}

HWY_INLINE Vec Between(Vec x, float low, float high) { return AtMost(AtLeast(x, low), high); }

// first + x·(second + x·(...))
template <typename... Rest>
HWY_INLINE Vec Polynomial(Vec x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Splat(first);
  } else {
    return hn::MulAdd(Polynomial(x, rest...), x, Splat(first));
  }
}

// Adding this rounds to an integer n, and leaves the exponent field of 2^n in the low bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

// 2^n, from n + kRounder. It is 0 at n = -127, and infinite at 128.
HWY_INLINE Vec PowerOfTwo(Vec rounded) {
  return hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kInts, rounded)));
}

// 2^x for x in [-1/2,1/2].
HWY_INLINE Vec Exp2NearZero(Vec x) {
  return Polynomial(x, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F,
                    0.00132647273F);
}

HWY_INLINE Vec Exp(Vec x) {
  x = Between(x, -105, 89);
  const Vec log2e = Splat(std::numbers::log2e_v<float>);
  const Vec n = hn::MulAdd(x, log2e, Splat(kRounder)) - Splat(kRounder);
  // ln 2 in two parts, of which the first times n is exact.
  const Vec rest =
      hn::NegMulAdd(n, Splat(1.42860682e-6F), hn::NegMulAdd(n, Splat(0.693145752F), x));
  // 2^n in two factors, since it may be past the range of a float when the result is not.
  const Vec half = hn::MulAdd(n, Splat(0.5F), Splat(kRounder));
  const Vec other_half = n - (half - Splat(kRounder)) + Splat(kRounder);
  return Exp2NearZero(rest * log2e) * PowerOfTwo(half) * PowerOfTwo(other_half);
}

// 1 + exp(-x), which is 1 / sigmoid(x). It takes half the work of Exp.
HWY_INLINE Vec SigmoidDivisor(Vec x) {
  x = Between(x, -88.7F, 80);
  const Vec scale = Splat(-std::numbers::log2e_v<float>);
  const Vec rounded = hn::MulAdd(x, scale, Splat(kRounder));
  const Vec fraction = hn::MulAdd(x, scale, Splat(kRounder) - rounded);
  return hn::MulAdd(Exp2NearZero(fraction), PowerOfTwo(rounded), Splat(1));
}

HWY_INLINE Vec Sigmoid(Vec x) { return Splat(1) / SigmoidDivisor(x); }

HWY_INLINE Vec Tanh(Vec x) {
  // The ratio below exceeds 1 at these bounds, so the result saturates at exactly 1.
  x = Between(x, -9.75F, 9.75F);
  const Vec square = x * x;
  const Vec above =
      Polynomial(square, 1.0F, 0.133775011F, 0.00349129224F, 2.05341257e-05F, 1.32429108e-08F);
  const Vec below =
      Polynomial(square, 1.0F, 0.46710822F, 0.0258609205F, 0.000327842426F, 7.7324836e-07F);
  return Between(x * above / below, -1, 1);
}

// log(1 + x) for x in [-1/2,1], by the series of 2·atanh(s).
HWY_INLINE Vec Log1pNearZero(Vec x) {
  const Vec s = x / (x + Splat(2));
  return s * Polynomial(s * s, 2.0F, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
}

HWY_INLINE Vec Log(Vec x) {
  using Limits = std::numeric_limits<float>;
  const auto denormal = x < Splat(Limits::min());
  const auto bits = hn::BitCast(kInts, hn::Abs(hn::IfThenElse(denormal, x * Splat(0x1p23F), x)));
  // Splits x into 2^exponent and a mantissa in [sqrt(1/2),sqrt(2)).
  const auto exponent = hn::ShiftRight<23>(bits - hn::Set(kInts, 0x3f3504f3));
  const Vec mantissa = hn::BitCast(kFloats, bits - hn::ShiftLeft<23>(exponent));
  const Vec power = hn::ConvertTo(kFloats, exponent) - hn::IfThenElseZero(denormal, Splat(23));
  Vec log =
      hn::MulAdd(power, Splat(std::numbers::ln2_v<float>), Log1pNearZero(mantissa - Splat(1)));
  log = hn::IfThenElse(x < Splat(Limits::infinity()), log, x);
  log = hn::IfThenElse(x == Splat(0), Splat(-Limits::infinity()), log);
  return hn::IfThenElse(x < Splat(0), Splat(Limits::quiet_NaN()), log);
}

// 1 - erf(x) for x >= 0, accurate relative to itself.
HWY_INLINE Vec Erfc(Vec x) {
  const Vec t = Splat(2) / (x + Splat(2));
  return Exp(hn::Neg(x * x)) * t *
         Polynomial(t, 0.282085031F, 0.282399803F, 0.242925599F, 0.203391656F, -0.0282904692F,
                    0.280481964F, -0.489308715F, 0.285592407F, -0.0592772886F);
}

HWY_INLINE Vec Erf(Vec x) {
  const Vec near = x * Polynomial(x * x, 1.12837911F, -0.37612626F, 0.112835854F, -0.0268538129F,
                                  0.00518832915F, -0.00080102036F, 7.85389202e-05F);
  const Vec far = hn::CopySign(Splat(1) - Erfc(hn::Abs(x)), x);
  return hn::IfThenElse(hn::Abs(x) < Splat(1), near, far);
}

}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // GRUVE_TENSOR_ACTIVATION_INL_H_
