#ifndef GRUVE_CLIENT_COMMAND_ARGUMENTS_H_
#define GRUVE_CLIENT_COMMAND_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/client/options.h"
#include "gruve/io/csv.h"
#include "gruve/load/load.h"

namespace gruve::command {

// What the command line says. Text that was not given is empty.
struct Arguments {
  // Null if the line asked only for help or the version, which has been printed.
  absl::Status (*run)(const Arguments&) = nullptr;

  std::string server = kDefaultAddress;
  ClientOptions client;
  ClientExtras extras;
  // Whether the line gave client.resume_timeout, which otherwise is at most the timeout.
  bool has_resume_timeout = false;
  std::string model;
  std::string input;
  std::string output;
  std::string states;
  std::vector<std::string> columns;
  MissingFrames missing = MissingFrames::kStop;
  int64_t chunk = 1;
  bool reset_before = false;

  std::string session;
  // Where the session must stand for a stream to go on.
  std::optional<uint64_t> position;
  std::string new_session;
  std::vector<std::string> sessions;
  std::chrono::milliseconds idle_timeout{0};

  bool profile = false;
  int64_t rows = 1;
  int64_t frames = 100;
  std::string engine = "auto";
  std::string precision = "f32";

  LoadOptions load;
  bool json = false;
};

absl::StatusOr<Arguments> ParseArguments(int argc, const char* const* argv);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_ARGUMENTS_H_
