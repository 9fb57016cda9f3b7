// The SIMD loops over samples.

#ifndef GRUVE_AUDIO_KERNELS_H_
#define GRUVE_AUDIO_KERNELS_H_

#include <cstdint>
#include <span>

namespace gruve {

void FromPcm16(const int16_t* pcm, std::span<float> samples);
// NaN becomes 0.
void ToPcm16(std::span<const float> samples, int16_t* pcm);

// Returns false if a sample is NaN, or further than `limit` from zero.
bool AreWithin(std::span<const float> samples, float limit);

void AddSamples(std::span<const float> samples, float* sums);

// The number of a filter's taps must be a multiple of this.
inline constexpr int64_t kFilterTapMultiple = 16;

struct FilterProduct {
  const float* samples = nullptr;
  const float* filter = nullptr;
};

// Writes the dot product of each pair. A result does not depend on the other pairs.
void ApplyFilters(std::span<const FilterProduct> products, int64_t taps, float* results);

}  // namespace gruve

#endif  // GRUVE_AUDIO_KERNELS_H_
