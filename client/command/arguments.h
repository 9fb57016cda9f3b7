// Parses the command line of `gruve`.

#ifndef GRUVE_CLIENT_COMMAND_ARGUMENTS_H_
#define GRUVE_CLIENT_COMMAND_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/audio/encoding.h"
#include "gruve/client/options.h"
#include "gruve/files/inputs.h"
#include "gruve/load/load.h"

namespace gruve::command {

// The flags of all subcommands. A string that was not given is empty, unless it has a default.
struct Arguments : InputOptions {
  // The subcommand. It is null after --help or --version, whose text has then been printed.
  absl::Status (*run)(const Arguments&) = nullptr;

  std::string server = kDefaultAddress;
  ClientOptions client;
  ClientExtras extras;
  // Whether --resume-timeout was given. If not, it is limited to --timeout.
  bool has_resume_timeout = false;
  std::string model;
  std::string input;
  std::string output;
  std::string states;
  // If this is set, --input holds raw samples.
  std::optional<SampleEncoding> encoding;
  // It is 0 unless it is given.
  int channels = 0;
  std::optional<int64_t> chunk;
  bool finish = false;
  // The number of answers that `gruve stream` forecasts, or 0, and the output that it feeds back.
  int64_t forecast = 0;
  std::string feed_back;
  bool reset_before = false;

  std::string session;
  // The position that the session must have for `gruve stream` to continue it.
  std::optional<uint64_t> position;
  std::string new_session;
  std::vector<std::string> sessions;
  bool all_sessions = false;
  std::string owner;
  bool all_owners = false;
  std::chrono::milliseconds idle_timeout{0};

  bool profile = false;
  int64_t rows = 1;
  int64_t frames = 100;
  std::string engine = "auto";
  std::string precision = "f32";

  LoadOptions load;
  bool capacity = false;
  // It is 0 unless it is given.
  double hop_seconds = 0;
  bool json = false;
};

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_ARGUMENTS_H_
