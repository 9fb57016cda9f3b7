#include <algorithm>
#include <array>
#include <numbers>

#include "gruve/tensor/activation.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/tensor/activation_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

using Kind = Activation::Kind;

HWY_INLINE Vec Elu(Vec x, Vec alpha) {
  // exp(x) - 1 by way of tanh, which does not cancel near zero.
  const Vec t = Tanh(x * Splat(0.5F));
  return hn::IfThenElse(x < Splat(0), alpha * (t + t) / (Splat(1) - t), x);
}

HWY_INLINE Vec Softsign(Vec x) {
  x = Between(x, -1e30F, 1e30F);
  return x / (Splat(1) + hn::Abs(x));
}

// Both forms of GELU are zero below this. The bound keeps -infinity from being multiplied by zero.
constexpr float kGeluFloor = -20;

HWY_INLINE Vec Gelu(Vec x) {
  const Vec tail = Splat(0.5F) * Erfc(hn::Abs(x) * Splat(1 / std::numbers::sqrt2_v<float>));
  return AtLeast(x, kGeluFloor) * hn::IfThenElse(x < Splat(0), tail, Splat(1) - tail);
}

HWY_INLINE Vec GeluTanh(Vec x) {
  constexpr float kScale = 1.59576912F;  // 2·sqrt(2/pi)
  x = AtLeast(x, kGeluFloor);
  return x / SigmoidDivisor(x * Polynomial(x * x, kScale, kScale * 0.044715F));
}

template <Kind kKind>
HWY_INLINE Vec Apply(Vec x, Vec alpha, Vec beta) {
  if constexpr (kKind == Kind::kSigmoid) return Sigmoid(x);
  if constexpr (kKind == Kind::kTanh) return Tanh(x);
  if constexpr (kKind == Kind::kRelu) return AtLeast(x, 0);
  if constexpr (kKind == Kind::kLeakyRelu) return hn::IfThenElse(x < Splat(0), alpha * x, x);
  if constexpr (kKind == Kind::kThresholdedRelu) return hn::IfThenZeroElse(x <= alpha, x);
  if constexpr (kKind == Kind::kHardSigmoid) return Between(hn::MulAdd(alpha, x, beta), 0, 1);
  if constexpr (kKind == Kind::kAffine) return hn::MulAdd(alpha, x, beta);
  if constexpr (kKind == Kind::kScaledTanh) return alpha * Tanh(beta * x);
  if constexpr (kKind == Kind::kElu) return Elu(x, alpha);
  if constexpr (kKind == Kind::kSoftsign) return Softsign(x);
  if constexpr (kKind == Kind::kSoftplus) {
    return AtLeast(x, 0) + Log1pNearZero(Exp(hn::Neg(hn::Abs(x))));
  }
  if constexpr (kKind == Kind::kExp) return Exp(x);
  if constexpr (kKind == Kind::kLog) return Log(x);
  if constexpr (kKind == Kind::kSqrt) return hn::Sqrt(x);
  if constexpr (kKind == Kind::kAbs) return hn::Abs(x);
  if constexpr (kKind == Kind::kErf) return Erf(x);
  if constexpr (kKind == Kind::kGelu) return Gelu(x);
  if constexpr (kKind == Kind::kGeluTanh) return GeluTanh(x);
  return x;
}

// `count` must be a multiple of kLanes.
template <Kind kKind>
void ApplyToVectors(const Activation& activation, const float* in, float* out, int64_t count) {
  const Vec alpha = Splat(activation.alpha);
  const Vec beta = Splat(activation.beta);
  for (int64_t i = 0; i < count; i += kLanes) {
    hn::StoreU(Apply<kKind>(hn::LoadU(kFloats, in + i), alpha, beta), kFloats, out + i);
  }
}

template <size_t... kKinds>
constexpr auto LoopsByKind(std::index_sequence<kKinds...> /*kinds*/) {
  return std::array{&ApplyToVectors<static_cast<Kind>(kKinds)>...};
}

void ActivateFloats(const Activation& activation, const float* in, float* out, int64_t count) {
  static constexpr auto kLoops =
      LoopsByKind(std::make_index_sequence<static_cast<size_t>(Kind::kGeluTanh) + 1>());
  const auto loop = kLoops[static_cast<size_t>(activation.kind)];
  const int64_t whole = count / kLanes * kLanes;
  loop(activation, in, out, whole);
  if (whole == count) return;
  // The tail goes through the same instructions, so that it rounds the same way.
  std::array<float, kLanes> tail{};
  std::copy(in + whole, in + count, tail.begin());
  loop(activation, tail.data(), tail.data(), kLanes);
  std::copy_n(tail.begin(), count - whole, out + whole);
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(ActivateFloats);

void Activate(const Activation& activation, std::span<const float> in, std::span<float> out) {
  if (activation.kind == Activation::Kind::kIdentity && in.data() == out.data()) return;
  HWY_DYNAMIC_DISPATCH(ActivateFloats)(activation, in.data(), out.data(), std::ssize(in));
}

}  // namespace gruve
#endif
