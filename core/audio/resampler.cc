#include "gruve/audio/resampler.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "gruve/audio/history.h"
#include "gruve/audio/kernels.h"
#include "gruve/graph/stream/frame_schedule.h"
#include "gruve/tensor/denormals.h"

namespace gruve {
namespace {

// A sinc under a Kaiser window. These values make it flat to 90% of the lower Nyquist rate, and
// take over 80 dB off everything above that rate. A longer filter would add to the delay. Stored
// sessions hold a history of its length, so that must not change.
constexpr int64_t kTapsAtLowerRate = 96;
constexpr double kCutoff = 0.9425;
constexpr double kKaiserBeta = 8.3;

// A pair of rates whose exact filters would be larger than this has them interpolated.
constexpr int64_t kMaxExactTaps = 1 << 16;
constexpr int64_t kInterpolatedPhases = 256;

// `distance` counts samples of the lower rate.
double WindowedSinc(double distance) {
  static const double kPeak = std::cyl_bessel_i(0.0, kKaiserBeta);
  const double place = 2 * distance / kTapsAtLowerRate;
  if (std::abs(place) >= 1) return 0;
  const double angle = std::numbers::pi * kCutoff * distance;
  const double window = std::cyl_bessel_i(0.0, kKaiserBeta * std::sqrt(1 - place * place)) / kPeak;
  return kCutoff * (angle == 0 ? 1 : std::sin(angle) / angle) * window;
}

}  // namespace

Resampler::Resampler(int64_t from_rate, int64_t to_rate)
    : up_(to_rate / std::gcd(from_rate, to_rate)), down_(from_rate / std::gcd(from_rate, to_rate)) {
  if (from_rate == to_rate) return;
  const int64_t lower_rate = std::min(from_rate, to_rate);
  taps_ = CeilDivide(kTapsAtLowerRate * from_rate, lower_rate * kFilterTapMultiple) *
          kFilterTapMultiple;
  const int64_t reach = taps_ / 2;
  delay_seconds_ = static_cast<double>(reach) / static_cast<double>(from_rate);
  phases_ =
      up_ * taps_ <= kMaxExactTaps ? up_ : CeilDivide(kInterpolatedPhases * lower_rate, from_rate);
  const double scale = static_cast<double>(lower_rate) / static_cast<double>(from_rate);
  filters_.reserve((phases_ + 1) * taps_);
  for (int64_t phase = 0; phase <= phases_; ++phase) {
    const double fraction = static_cast<double>(phase) / static_cast<double>(phases_);
    for (int64_t tap = 1 - reach; tap <= reach; ++tap) {
      const double distance = scale * (static_cast<double>(tap) - fraction);
      filters_.push_back(static_cast<float>(scale * WindowedSinc(distance)));
    }
  }
}

double Resampler::work() const {
  return static_cast<double>((phases_ == up_ ? 1 : 2) * taps_ * up_) / static_cast<double>(down_);
}

int64_t Resampler::SamplesGiven(int64_t taken, bool finished) const {
  return CeilDivide(std::max<int64_t>(finished ? taken : taken - taps_ / 2, 0) * up_, down_);
}

std::vector<float> Resampler::Run(std::span<const float> samples, int64_t taken, bool finishes,
                                  float* history) const {
  if (taps_ == 0) return {samples.begin(), samples.end()};
  const FlushDenormals flush;
  const std::vector<float> input =
      ExtendHistory({history, history + taps_}, samples, finishes ? taps_ / 2 : 0);
  const int64_t first = SamplesGiven(taken, /*finished=*/false);
  const int64_t count = SamplesGiven(taken + std::ssize(samples), finishes) - first;
  const bool interpolates = phases_ != up_;

  std::vector<FilterProduct> products(interpolates ? 2 * count : count);
  std::vector<float> weights(interpolates ? count : 0);
  int64_t start = first * down_ / up_ + 1 - taps_ / 2 - (taken - taps_);
  int64_t rest = first * down_ % up_;
  for (int64_t index = 0; index < count; ++index) {
    const int64_t phase = interpolates ? rest * phases_ / up_ : rest;
    products[index] = {&input[start], &filters_[phase * taps_]};
    if (interpolates) {
      products[count + index] = {&input[start], &filters_[(phase + 1) * taps_]};
      weights[index] = static_cast<float>(rest * phases_ % up_) / static_cast<float>(up_);
    }
    for (rest += down_; rest >= up_; rest -= up_) ++start;
  }
  std::vector<float> output(products.size());
  ApplyFilters(products, taps_, output.data());
  for (size_t index = 0; index < weights.size(); ++index) {
    output[index] += weights[index] * (output[count + index] - output[index]);
  }
  output.resize(count);
  return output;
}

}  // namespace gruve
