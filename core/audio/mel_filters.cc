#include "gruve/audio/mel_filters.h"

#include <algorithm>
#include <cmath>

namespace gruve {
namespace {

// Slaney's scale is linear up to this frequency, and logarithmic above it.
constexpr double kLinearHz = 1000;
constexpr double kLinearMels = 15;
const double kMelsPerLog = 27 / std::log(6.4);

double ToMel(MelSettings::Scale scale, double hz) {
  if (scale == MelSettings::Scale::kHtk) return 2595 * std::log10(1 + hz / 700);
  return hz < kLinearHz ? hz / kLinearHz * kLinearMels
                        : kLinearMels + kMelsPerLog * std::log(hz / kLinearHz);
}

double ToHz(MelSettings::Scale scale, double mel) {
  if (scale == MelSettings::Scale::kHtk) return 700 * (std::pow(10, mel / 2595) - 1);
  return mel < kLinearMels ? mel / kLinearMels * kLinearHz
                           : kLinearHz * std::exp((mel - kLinearMels) / kMelsPerLog);
}

}  // namespace

absl::StatusOr<Tensor> MelFilters(const AudioSettings& settings) {
  constexpr int64_t kMaxBands = 1024;
  const MelSettings& mel = settings.mel;
  const auto rate = static_cast<double>(settings.sample_rate);
  const double max_hz = mel.max_hz.value_or(rate / 2);
  if (mel.min_hz >= max_hz || max_hz > rate / 2) {
    return Invalid(R"("min_hz" is )", mel.min_hz, R"( and "max_hz" is )", max_hz,
                   ", expected a range within 0 to ", rate / 2);
  }
  const int64_t fft_size = mel.fft_size.value_or(settings.size);
  if (fft_size < settings.size) {
    return Invalid(R"("fft_size" is )", fft_size, R"(, expected at least "size", )", settings.size);
  }
  const int64_t bands = mel.bands.value_or(0);
  if (bands > kMaxBands) return TooLarge(bands, " mel bands are above the limit of ", kMaxBands);

  GRUVE_ASSIGN_OR_RETURN(Tensor filters,
                         Tensor::Allocate(DataType::kFloat32, {fft_size / 2 + 1, bands}));
  const auto edge = [&](int64_t index) {
    return ToHz(mel.scale, std::lerp(ToMel(mel.scale, mel.min_hz), ToMel(mel.scale, max_hz),
                                     static_cast<double>(index) / static_cast<double>(bands + 1)));
  };
  for (int64_t band = 0; band < bands; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    const double height = mel.has_equal_areas ? 2 / (high - low) : 1;
    for (int64_t bin = 0; bin < filters.size(0); ++bin) {
      const double hz = rate * static_cast<double>(bin) / static_cast<double>(fft_size);
      const double share = std::min((hz - low) / (peak - low), (high - hz) / (high - peak));
      filters.data<float>()[bin * bands + band] = static_cast<float>(height * std::max(share, 0.0));
    }
  }
  return filters;
}

}  // namespace gruve
