// Works out how blocks of audio map onto the inputs and outputs of a model's sessions.

#ifndef GRUVE_AUDIO_BLOCK_LAYOUT_H_
#define GRUVE_AUDIO_BLOCK_LAYOUT_H_

#include <memory>
#include <optional>
#include <vector>

#include "gruve/audio/settings.h"
#include "gruve/graph/model.h"

namespace gruve {

// A block's features are one frame of the model's input. If its steps are calls, or its frames are
// single samples, or an output has no time axis, then each block is a step of its own.
struct BlockLayout {
  // An output of the model's steps. An entry is one of its frames, or all that a step gives if
  // blocks are steps.
  struct Output {
    int index = 0;
    DataType type = DataType::kFloat32;
    Dims entry;
    // The axis along which a step gives several entries, or kNoTimeAxis.
    int axis = kNoTimeAxis;
    FrameSchedule schedule;

    int64_t entry_bytes() const { return entry.element_count() * ElementBytes(type); }
  };
  // A required input that does not get the features.
  struct OtherInput {
    int index = 0;
    Shape shape;
  };

  // Fails with the name of the setting that does not fit.
  static absl::StatusOr<BlockLayout> Fit(const Model& model, const AudioSettings& settings);

  std::shared_ptr<const StepRunner> runner;
  int input = 0;
  // The input for one block, and its time axis if a step can take several blocks.
  Dims features;
  int features_axis = kNoTimeAxis;
  int64_t frames_per_block = 1;
  std::vector<OtherInput> other_inputs;
  std::vector<Output> outputs;
  // The one among `outputs` that is turned back into audio.
  std::optional<size_t> audio_output;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_BLOCK_LAYOUT_H_
