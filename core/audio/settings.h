// How a model listens to audio. docs/audio.md describes each setting.

#ifndef GRUVE_AUDIO_SETTINGS_H_
#define GRUVE_AUDIO_SETTINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gruve/tensor/status.h"

namespace gruve {

inline constexpr int64_t kMinSampleRate = 8000;
inline constexpr int64_t kMaxSampleRate = 48000;

inline absl::Status CheckSampleRate(int64_t rate) {
  if (rate >= kMinSampleRate && rate <= kMaxSampleRate) return absl::OkStatus();
  return Invalid("the sample rate is ", rate, " Hz, expected ", kMinSampleRate, " to ",
                 kMaxSampleRate);
}

enum class AudioFeatures : uint8_t { kSamples, kStft, kLogMel };
enum class AudioWindow : uint8_t { kHann, kSqrtHann, kHamming, kVorbis };

// The defaults are those of librosa's mel spectrogram.
struct MelSettings {
  enum class Scale : uint8_t { kSlaney, kHtk };
  enum class Logarithm : uint8_t { kNatural, kBase10, kDecibels };

  // By default, the size of the model's input.
  std::optional<int64_t> bands;
  // By default, the size of a block.
  std::optional<int64_t> fft_size;
  double min_hz = 0;
  // By default, half the sample rate.
  std::optional<double> max_hz;
  Scale scale = Scale::kSlaney;
  // Whether each filter has the same area, and not the same height.
  bool has_equal_areas = true;
  // 1 for magnitudes, or 2 for their squares.
  int64_t power = 2;
  Logarithm logarithm = Logarithm::kNatural;
  double offset = 0;
  double floor = 1e-10;
};

struct AudioSettings {
  static constexpr int64_t kMaxBlockSize = 1 << 16;

  int64_t sample_rate = 0;
  // If this is empty, the model must have only one required input.
  std::string input;
  // If this is set but empty, the model must have only one output besides its state.
  std::optional<std::string> output;
  AudioFeatures features = AudioFeatures::kSamples;
  int64_t size = 0;
  int64_t hop = 0;
  std::optional<AudioWindow> window;
  MelSettings mel;
  // The first values of the model's only state tensor, where those are not zero.
  std::vector<float> initial_state;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_SETTINGS_H_
