#include "gruve/audio/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "gruve/audio/kernels_simd.cc"
#include "hwy/foreach_target.h"
// These must follow foreach_target.h.
#include "gruve/tensor/activation_inl.h"
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace gruve::HWY_NAMESPACE {
namespace {

constexpr float kFullScale = 32768;

// Calls `visit(d, index)` for whole vectors, and then for single samples.
template <typename Visit>
HWY_INLINE void ForEachVector(size_t count, const Visit& visit) {
  const hn::ScalableTag<float> whole;
  size_t index = 0;
  for (; index + hn::Lanes(whole) <= count; index += hn::Lanes(whole)) visit(whole, index);
  for (; index < count; ++index) visit(hn::CappedTag<float, 1>(), index);
}

void FromPcm16Kernel(const int16_t* pcm, std::span<float> samples) {
  ForEachVector(samples.size(), [&](auto d, size_t index) HWY_ATTR {
    const auto narrow = hn::LoadU(hn::Rebind<int16_t, decltype(d)>(), pcm + index);
    const auto wide = hn::ConvertTo(d, hn::PromoteTo(hn::Rebind<int32_t, decltype(d)>(), narrow));
    hn::StoreU(wide * hn::Set(d, 1 / kFullScale), d, samples.data() + index);
  });
}

void ToPcm16Kernel(std::span<const float> samples, int16_t* pcm) {
  ForEachVector(samples.size(), [&](auto d, size_t index) HWY_ATTR {
    const hn::Rebind<int16_t, decltype(d)> narrow;
    const auto scaled = hn::LoadU(d, samples.data() + index) * hn::Set(d, kFullScale);
    const auto clamped = hn::Clamp(hn::IfThenZeroElse(hn::IsNaN(scaled), scaled),
                                   hn::Set(d, -kFullScale), hn::Set(d, kFullScale - 1));
    hn::StoreU(hn::DemoteTo(narrow, hn::NearestInt(clamped)), narrow, pcm + index);
  });
}

bool AreWithinKernel(std::span<const float> samples, float limit) {
  bool are_within = true;
  ForEachVector(samples.size(), [&](auto d, size_t index) HWY_ATTR {
    const auto size = hn::Abs(hn::LoadU(d, samples.data() + index));
    are_within &= hn::AllTrue(d, hn::Le(size, hn::Set(d, limit)));
  });
  return are_within;
}

void AddSamplesKernel(std::span<const float> samples, float* sums) {
  ForEachVector(samples.size(), [&](auto d, size_t index) HWY_ATTR {
    hn::StoreU(hn::LoadU(d, sums + index) + hn::LoadU(d, samples.data() + index), d, sums + index);
  });
}

template <size_t kCount>
HWY_INLINE void ApplyFewFilters(const FilterProduct* products, int64_t taps, float* results) {
  const hn::CappedTag<float, kFilterTapMultiple> d;
  hn::Vec<decltype(d)> sums[kCount];
  GRUVE_UNROLLED
  for (size_t k = 0; k < kCount; ++k) sums[k] = hn::Zero(d);
  for (int64_t tap = 0; tap < taps; tap += static_cast<int64_t>(hn::Lanes(d))) {
    GRUVE_UNROLLED
    for (size_t k = 0; k < kCount; ++k) {
      sums[k] = hn::MulAdd(hn::LoadU(d, products[k].samples + tap),
                           hn::LoadU(d, products[k].filter + tap), sums[k]);
    }
  }
  GRUVE_UNROLLED
  for (size_t k = 0; k < kCount; ++k) results[k] = hn::GetLane(hn::SumOfLanes(d, sums[k]));
}

void ApplyFiltersKernel(std::span<const FilterProduct> products, int64_t taps, float* results) {
  // Several sums at once hide the latency of each multiply-add.
  constexpr size_t kAtOnce = 4;
  size_t index = 0;
  for (; index + kAtOnce <= products.size(); index += kAtOnce) {
    ApplyFewFilters<kAtOnce>(&products[index], taps, results + index);
  }
  for (; index < products.size(); ++index) {
    ApplyFewFilters<1>(&products[index], taps, results + index);
  }
}

}  // namespace
}  // namespace gruve::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gruve {

HWY_EXPORT(FromPcm16Kernel);
HWY_EXPORT(ToPcm16Kernel);
HWY_EXPORT(AreWithinKernel);
HWY_EXPORT(AddSamplesKernel);
HWY_EXPORT(ApplyFiltersKernel);

void FromPcm16(const int16_t* pcm, std::span<float> samples) {
  HWY_DYNAMIC_DISPATCH(FromPcm16Kernel)(pcm, samples);
}

void ToPcm16(std::span<const float> samples, int16_t* pcm) {
  HWY_DYNAMIC_DISPATCH(ToPcm16Kernel)(samples, pcm);
}

bool AreWithin(std::span<const float> samples, float limit) {
  return HWY_DYNAMIC_DISPATCH(AreWithinKernel)(samples, limit);
}

void AddSamples(std::span<const float> samples, float* sums) {
  HWY_DYNAMIC_DISPATCH(AddSamplesKernel)(samples, sums);
}

void ApplyFilters(std::span<const FilterProduct> products, int64_t taps, float* results) {
  HWY_DYNAMIC_DISPATCH(ApplyFiltersKernel)(products, taps, results);
}

}  // namespace gruve
#endif
