// `gruve infer` and `gruve stream` for audio.

#ifndef GRUVE_CLIENT_COMMAND_AUDIO_STREAM_H_
#define GRUVE_CLIENT_COMMAND_AUDIO_STREAM_H_

#include "gruve/client/command/backend.h"

namespace gruve::command {

// Feeds the input through a session for each channel, so that memory does not grow with its length.
absl::Status StreamAudio(const Arguments& arguments, const Backend& backend);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_AUDIO_STREAM_H_
