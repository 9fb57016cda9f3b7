// The URL and the messages of the WebSocket, as docs/web.md gives them. Safe on untrusted input.

#ifndef GRUVE_API_WEB_STREAM_MESSAGES_H_
#define GRUVE_API_WEB_STREAM_MESSAGES_H_

#include <optional>
#include <string>

#include "gruve/api/common/web_call.h"
#include "gruve/audio/encoding.h"
#include "gruve/graph/model.h"

namespace gruve::web {

struct StreamOptions {
  static absl::StatusOr<StreamOptions> Parse(const WebTarget& target);

  std::string model;
  // Empty for a session that ends with its socket.
  std::string session;
  // The position of the last answer that the client has had.
  std::optional<uint64_t> answered;
  SampleEncoding encoding = SampleEncoding::kPcm16;
  // It is 0 unless it is given.
  int64_t sample_rate = 0;
};

// A text message from the client.
struct StreamCommand {
  static absl::StatusOr<StreamCommand> Parse(std::string_view text, const Model& model);

  // Each has a first axis of one row.
  NamedTensors inputs;
  bool finishes = false;
};

// Returns the input for `bytes` of audio, with a first axis of one row.
absl::StatusOr<NamedTensor> AudioInput(std::string_view bytes, SampleEncoding encoding);

// What the server sends for one step.
struct StreamAnswer {
  static StreamAnswer Of(const NamedTensors& outputs, bool gives_audio, uint64_t position,
                         bool finished, std::optional<uint64_t> durable_position);

  std::string audio;
  std::string text;
};

}  // namespace gruve::web

#endif  // GRUVE_API_WEB_STREAM_MESSAGES_H_
