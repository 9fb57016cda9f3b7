// Reads the audio of --input: a sound file, or raw samples.

#ifndef GRUVE_CLIENT_COMMAND_AUDIO_INPUT_H_
#define GRUVE_CLIENT_COMMAND_AUDIO_INPUT_H_

#include <optional>
#include <string>

#include "gruve/client/command/arguments.h"
#include "gruve/sound/sound_file.h"

namespace gruve::command {

// Returns whether the arguments alone show that the input is audio.
bool NamesAudioInput(const Arguments& arguments);
// Returns whether an audio model reads the input with an AudioInput, and not as NumPy arrays.
bool MayNameAudioInput(const Arguments& arguments);

class AudioInput {
 public:
  // `arguments` must outlive it. Call Open before anything else.
  explicit AudioInput(const Arguments& arguments);
  AudioInput(const AudioInput&) = delete;
  AudioInput& operator=(const AudioInput&) = delete;
  ~AudioInput();

  absl::Status Open();

  const SoundFormat& format() const { return format_; }
  // The samples in each channel, if that is known.
  std::optional<int64_t> length() const { return length_; }
  // Whether it is a pipe or a device, which cannot be read again.
  bool is_live() const { return is_live_; }

  // Returns the samples for the next step, as float32 [channels,count]. At the end, there are none.
  absl::StatusOr<Tensor> Read();

 private:
  absl::Status OpenUnlabelled();
  absl::StatusOr<Tensor> ReadRaw();
  // `samples` lies in memory a frame after another.
  absl::Status CheckRange(const Tensor& samples) const;
  int64_t raw_frame_bytes() const {
    return int64_t{format_.channels} * ElementBytes(TypeOfSamples(format_.encoding));
  }

  const Arguments& arguments_;
  const bool is_stdin_;
  const std::string label_;
  int descriptor_ = -1;
  bool is_live_ = false;
  SoundFormat format_;
  std::optional<int64_t> length_;
  // It is empty for raw samples.
  std::optional<SoundReader> file_;
  // Raw bytes that make no whole frame yet.
  std::string pending_;
  bool has_begun_ = false;
  int64_t position_ = 0;
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_AUDIO_INPUT_H_
