// Writes what an audio model gives, as it comes.

#ifndef GRUVE_CLIENT_COMMAND_AUDIO_OUTPUT_H_
#define GRUVE_CLIENT_COMMAND_AUDIO_OUTPUT_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gruve/client/command/arguments.h"
#include "gruve/sound/block_table.h"
#include "gruve/sound/sound_file.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve::command {

// Audio goes to a sound file or to stdout, and the other outputs become CSV rows. A NumPy file
// holds both, and is kept in memory until the end.
class AudioOutput {
 public:
  // Checks that --output can hold what the model gives. The arguments must outlive the result.
  static absl::StatusOr<AudioOutput> Prepare(const Arguments& arguments, const v1::ModelInfo& model,
                                             const SoundFormat& format);

  // The file that Start needs a descriptor for, or an empty string.
  std::string file() const;
  // `first_entry` is the number of entries that the sessions have given before.
  absl::Status Start(int descriptor, int64_t first_entry);
  // Takes the outputs of one step of each channel.
  absl::Status Add(const std::vector<NamedTensors>& channels);
  absl::Status Close();

 private:
  enum class Kind : uint8_t { kSoundFile, kRaw, kRows, kArrays };

  AudioOutput(const Arguments& arguments, const v1::ModelInfo& model, const SoundFormat& format)
      : arguments_(&arguments), model_(&model), format_(format) {}

  absl::Status ChooseKind();
  absl::Status WriteAudio(const std::vector<NamedTensors>& channels);
  absl::Status WriteArrays() const;

  const Arguments* arguments_;
  const v1::ModelInfo* model_;
  SoundFormat format_;
  Kind kind_ = Kind::kRows;
  int descriptor_ = -1;
  std::optional<SoundWriter> sound_;
  // It is empty if no rows are written.
  std::optional<BlockTable> table_;
  // For a NumPy file, the bytes of each output in each channel.
  std::map<std::string, std::vector<std::string>> arrays_;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_AUDIO_OUTPUT_H_
