// Prepares the steps and the state of an audio model's sessions.

#ifndef GRUVE_AUDIO_STREAMER_H_
#define GRUVE_AUDIO_STREAMER_H_

#include <memory>
#include <string>
#include <vector>

#include "gruve/audio/runner.h"
#include "gruve/graph/lru_cache.h"
#include "gruve/graph/stream/streamer.h"

namespace gruve {

// Makes and caches an AudioRunner for each sample rate and encoding. A session's rate is fixed by
// the state that it is given, or else by its first step.
class AudioStreamer final : public Streamer {
 public:
  static absl::StatusOr<std::unique_ptr<const AudioStreamer>> Make(AudioPipeline pipeline);

  const AudioPipeline& pipeline() const { return pipeline_; }
  const AudioRunner& default_runner() const override { return *default_runner_; }

  absl::StatusOr<StreamState> BuildState(std::span<const NamedTensor> given) const override;
  int64_t SampleRateOf(const std::byte* state) const override;
  absl::StatusOr<PreparedSteps> Prepare(std::span<const NamedTensor> inputs, int64_t row_count,
                                        const StepOptions& options) const override;
  std::string RowKey(std::span<const NamedTensor> inputs,
                     const StepOptions& options) const override;

 private:
  static constexpr int64_t kMaxRunners = 64;

  explicit AudioStreamer(AudioPipeline pipeline) : pipeline_(std::move(pipeline)) {}

  absl::StatusOr<std::shared_ptr<const AudioRunner>> RunnerFor(SampleFormat format) const;
  // Returns the format of a session whose state may be null.
  SampleFormat FormatOf(const std::byte* state) const;
  absl::StatusOr<std::vector<Tensor>> Match(std::span<const NamedTensor> inputs,
                                            int64_t row_count) const;
  absl::Status CheckOtherInputs(const std::vector<Tensor>& matched) const;

  const AudioPipeline pipeline_;
  std::shared_ptr<const AudioRunner> default_runner_;
  mutable LruCache<AudioRunner> runners_{kMaxRunners};
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_STREAMER_H_
