// The stages that a signal goes through, and the inputs and outputs that they have together.

#ifndef GRUVE_AUDIO_PIPELINE_H_
#define GRUVE_AUDIO_PIPELINE_H_

#include <optional>
#include <vector>

#include "gruve/audio/stage.h"

namespace gruve {

// Each stage hears the audio of the last stage before it that gives any, or else the input.
struct AudioPipeline {
  // The first inputs. A step has one of the three that hold samples. The stages' other inputs
  // follow, in order.
  enum Input : uint8_t { kAudio, kMuLaw, kALaw, kSampleRate, kFirstOtherInput };
  // One of the outputs of a stage's layout.
  struct Output {
    size_t stage = 0;
    size_t output = 0;
  };

  // The rate of a session that states none.
  int64_t sample_rate() const { return stages[0].settings().sample_rate; }
  bool IsAudio(const Output& output) const {
    return stages[output.stage].layout().audio_output == output.output;
  }

  std::vector<AudioStage> stages;
  std::vector<Port> inputs;
  // The audio comes first, if any stage gives it.
  std::vector<Output> outputs;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_PIPELINE_H_
