#include "gruve/audio/encoding.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <vector>

#include "gruve/audio/kernels.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A G.711 code is a sign, a segment of 3 bits, and 4 bits of position within the segment.
constexpr int kSignBit = 0x80;
constexpr int kMuLawBias = 0x84;
constexpr int kALawInversion = 0x55;

int16_t FromMuLaw(uint8_t code) {
  const int bits = code ^ 0xff;
  const int magnitude = ((((bits & 15) << 3) + kMuLawBias) << (bits >> 4 & 7)) - kMuLawBias;
  return static_cast<int16_t>((bits & kSignBit) != 0 ? -magnitude : magnitude);
}

uint8_t ToMuLaw(int16_t sample) {
  const auto biased = static_cast<unsigned>(std::min(std::abs(sample) + kMuLawBias, 0x7fff));
  const unsigned segment = std::bit_width(biased) - 8;
  return ((sample < 0 ? kSignBit : 0) | segment << 4 | (biased >> (segment + 3) & 15)) ^ 0xff;
}

int16_t FromALaw(uint8_t code) {
  const int bits = code ^ kALawInversion;
  const int segment = bits >> 4 & 7;
  const int position = (bits & 15) << 4 | 8;
  const int magnitude = segment == 0 ? position : (position + 0x100) << (segment - 1);
  return static_cast<int16_t>((bits & kSignBit) != 0 ? magnitude : -magnitude);
}

uint8_t ToALaw(int16_t sample) {
  const auto magnitude = static_cast<unsigned>(sample < 0 ? -1 - sample : sample);
  const unsigned segment = std::bit_width(magnitude >> 8);
  const unsigned position = magnitude >> (std::max(segment, 1U) + 3) & 15;
  return ((sample < 0 ? 0 : kSignBit) | segment << 4 | position) ^ kALawInversion;
}

}  // namespace

absl::StatusOr<SampleEncoding> ParseSampleEncoding(std::string_view name) {
  if (name == "pcm16") return SampleEncoding::kPcm16;
  if (name == "f32") return SampleEncoding::kFloat32;
  if (name == "mulaw") return SampleEncoding::kMuLaw;
  if (name == "alaw") return SampleEncoding::kALaw;
  return Invalid("the encoding is ", Quoted(name), ", expected pcm16, f32, mulaw or alaw");
}

void DecodeSamples(SampleEncoding encoding, const std::byte* encoded, std::span<float> samples) {
  if (encoding == SampleEncoding::kFloat32) {
    std::copy_n(reinterpret_cast<const float*>(encoded), samples.size(), samples.data());
  } else if (encoding == SampleEncoding::kPcm16) {
    FromPcm16(reinterpret_cast<const int16_t*>(encoded), samples);
  } else {
    std::vector<int16_t> linear(samples.size());
    std::ranges::transform(std::span(reinterpret_cast<const uint8_t*>(encoded), samples.size()),
                           linear.begin(),
                           encoding == SampleEncoding::kMuLaw ? FromMuLaw : FromALaw);
    FromPcm16(linear.data(), samples);
  }
}

void EncodeSamples(SampleEncoding encoding, std::span<const float> samples, std::byte* encoded) {
  if (encoding == SampleEncoding::kFloat32) {
    std::ranges::copy(samples, reinterpret_cast<float*>(encoded));
  } else if (encoding == SampleEncoding::kPcm16) {
    ToPcm16(samples, reinterpret_cast<int16_t*>(encoded));
  } else {
    std::vector<int16_t> linear(samples.size());
    ToPcm16(samples, linear.data());
    std::ranges::transform(linear, reinterpret_cast<uint8_t*>(encoded),
                           encoding == SampleEncoding::kMuLaw ? ToMuLaw : ToALaw);
  }
}

}  // namespace gruve
