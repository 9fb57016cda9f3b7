// Runs the steps of audio sessions, whose frames are samples.

#ifndef GRUVE_AUDIO_RUNNER_H_
#define GRUVE_AUDIO_RUNNER_H_

#include <memory>
#include <vector>

#include "gruve/audio/encoding.h"
#include "gruve/audio/pipeline.h"
#include "gruve/audio/resampler.h"

namespace gruve {

// What a runner is made for. These are also the first two pieces of every session's state.
struct SampleFormat {
  int64_t rate = 0;
  // A SampleEncoding: that of the session's last step, in which a finish gives its audio.
  int64_t encoding = 0;
};

// Decodes and resamples each row's samples, passes them through the stages, and encodes the audio
// that comes out.
class AudioRunner final : public StepRunner {
 public:
  // `pipeline` must outlive it. Fails if the format is not supported.
  static absl::StatusOr<std::shared_ptr<const AudioRunner>> Make(const AudioPipeline& pipeline,
                                                                 SampleFormat format);

  // Returns AudioStage::DelaySeconds, plus the delays of everything before that output.
  double DelaySeconds(int output) const;

  std::optional<Shape> OutputShape(int output, const StepTensors& step) const override;
  absl::StatusOr<int64_t> FramesOfSequence(int output, int64_t frames) const override;
  void Advance(std::span<StepRow* const> rows, Workspace& workspace) const override;

 private:
  // The way into a stage or, after the last, back to the session's rate.
  struct Link {
    Resampler resampler;
    // The offsets in the state of the count of samples that it has taken, and of its history. The
    // stage's state follows the count.
    int64_t count_offset = 0;
    int64_t history_offset = 0;
    // The delay of the signal that leaves it.
    double delay_seconds = 0;
  };
  // One row's progress through its step.
  struct Progress {
    StepRow* step = nullptr;
    // The state before this round: at first the step's, and then its next state.
    const std::byte* state = nullptr;
    bool finishes = false;
    // This round's samples, as they leave the last stage that gave any.
    std::vector<float> signal;
    // How many frames each output has been given.
    std::vector<int64_t> written;
  };

  AudioRunner(const AudioPipeline& pipeline, SampleFormat format)
      : pipeline_(pipeline), format_(format) {}

  SampleEncoding encoding() const { return static_cast<SampleEncoding>(format_.encoding); }
  absl::Status MakeLinksAndState();

  void RunRound(std::span<Progress> rows, Workspace& workspace) const;
  absl::Status Decode(Progress& row, int64_t count) const;
  // Replaces `samples`, and returns the number of those that left the link before them.
  absl::StatusOr<int64_t> Resample(const Link& link, const Progress& row,
                                   std::vector<float>& samples) const;
  void RunStage(size_t index, std::span<Progress> rows, Workspace& workspace) const;
  absl::Status Encode(Progress& row) const;
  // Returns where the next `count` frames of an output go, or null if it is not wanted.
  absl::StatusOr<std::byte*> ClaimFrames(size_t output, int64_t count, Progress& row) const;

  const AudioPipeline& pipeline_;
  const SampleFormat format_;
  std::vector<Link> links_;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_RUNNER_H_
