// Changes the sample rate of a stream, with a polyphase filter of linear phase and no shift.

#ifndef GRUVE_AUDIO_RESAMPLER_H_
#define GRUVE_AUDIO_RESAMPLER_H_

#include <cstdint>
#include <span>
#include <vector>

namespace gruve {

// It is immutable, and holds no stream's state. No result depends on how a stream was cut. Between
// equal rates it only copies.
class Resampler {
 public:
  // Both rates must have passed CheckSampleRate.
  Resampler(int64_t from_rate, int64_t to_rate);

  // The number of samples that a stream keeps between steps. They start at zero.
  int64_t history_size() const { return taps_; }
  // How long an output waits for later input.
  double delay_seconds() const { return delay_seconds_; }
  // The multiply-adds for one input sample.
  double work() const;

  // Returns how many samples a stream has given once it has taken `taken`, and perhaps finished.
  int64_t SamplesGiven(int64_t taken, bool finished) const;

  // Takes the `samples` that follow the first `taken` of a stream, and updates its `history`.
  std::vector<float> Run(std::span<const float> samples, int64_t taken, bool finishes,
                         float* history) const;

 private:
  // Output m lies at input position m × down_ / up_.
  int64_t up_;
  int64_t down_;
  int64_t taps_ = 0;
  double delay_seconds_ = 0;
  // Filter p is for an output that lies p / phases_ past an input sample. If there are fewer
  // phases than up_, an output is interpolated between two filters.
  int64_t phases_ = 0;
  std::vector<float> filters_;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_RESAMPLER_H_
