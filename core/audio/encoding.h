// Converts samples between floats and the encodings in which they travel.

#ifndef GRUVE_AUDIO_ENCODING_H_
#define GRUVE_AUDIO_ENCODING_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/data_type.h"

namespace gruve {

// Audio may peak somewhat above 1, but this is 24 dB more.
inline constexpr float kMaxFloatSample = 16;

// Stored sessions hold these numbers.
enum class SampleEncoding : uint8_t { kFloat32 = 0, kPcm16 = 1, kMuLaw = 2, kALaw = 3 };

constexpr DataType TypeOfSamples(SampleEncoding encoding) {
  if (encoding == SampleEncoding::kFloat32) return DataType::kFloat32;
  return encoding == SampleEncoding::kPcm16 ? DataType::kInt16 : DataType::kUint8;
}

// Reads "pcm16", "f32", "mulaw" or "alaw".
absl::StatusOr<SampleEncoding> ParseSampleEncoding(std::string_view name);

// In both functions, `encoded` has as many samples as `samples`, and is aligned for its type. A
// float of 1 stands for an integer of 32,768.
void DecodeSamples(SampleEncoding encoding, const std::byte* encoded, std::span<float> samples);
// Integers are rounded to nearest, and saturate.
void EncodeSamples(SampleEncoding encoding, std::span<const float> samples, std::byte* encoded);

}  // namespace gruve

#endif  // GRUVE_AUDIO_ENCODING_H_
