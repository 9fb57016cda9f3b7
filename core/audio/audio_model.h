// Makes a model that takes samples out of models that take features.

#ifndef GRUVE_AUDIO_AUDIO_MODEL_H_
#define GRUVE_AUDIO_AUDIO_MODEL_H_

#include <memory>
#include <vector>

#include "gruve/audio/stage.h"

namespace gruve {

// There must be at least one stage. AudioPipeline says how they are connected.
absl::StatusOr<std::shared_ptr<const Model>> MakeAudioModel(std::vector<AudioStage> stages);

}  // namespace gruve

#endif  // GRUVE_AUDIO_AUDIO_MODEL_H_
