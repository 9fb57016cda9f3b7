// Reads the settings for audio, from model.json or from the metadata of an ONNX file.

#ifndef GRUVE_IMPORT_AUDIO_CONFIG_H_
#define GRUVE_IMPORT_AUDIO_CONFIG_H_

#include <map>
#include <string>

#include "gruve/audio/settings.h"
#include "gruve/import/json.h"

namespace gruve {

// `json` is the value of "audio".
absl::StatusOr<AudioSettings> ReadAudioSettings(const Json& json);

using Metadata = std::map<std::string, std::string>;

// Returns whether `metadata` has all the keys that sherpa-onnx gives a speech enhancer.
bool HasAudioMetadata(const Metadata& metadata);
// Requires HasAudioMetadata.
absl::StatusOr<AudioSettings> ReadAudioMetadata(const Metadata& metadata);

}  // namespace gruve

#endif  // GRUVE_IMPORT_AUDIO_CONFIG_H_
