#include "gruve/main/flags.h"

#include <algorithm>

#include "CLI/CLI.hpp"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// gRPC would take a missing port for 443, and a large one modulo 65536.
std::string CheckListenAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  const bool valid = colon != 0 && !port.empty() && port.size() <= 5 &&
                     port.find_first_not_of("0123456789") == std::string::npos &&
                     std::stoi(port) <= 65535;
  return valid ? "" : Quoted(address) + " is not HOST:PORT";
}

}  // namespace

absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, char** argv) {
  Flags flags;
  CLI::App app("Serves GRU networks over gRPC.", "gruve-server");
  app.set_version_flag("--version", "gruve-server " GRUVE_VERSION);
  app.add_option(
         "--models", flags.models,
         "A model's file, or a folder of NAME.EXT, NAME/model.EXT or NAME/VERSION/model.EXT")
      ->type_name("PATH")
      ->required();
  app.option_defaults()->always_capture_default();
  app.add_option("--listen", flags.listen, "The address to serve on; port 0 picks a free one")
      ->type_name("HOST:PORT")
      ->check(CheckListenAddress);
  app.add_option("--threads", flags.threads, "Workers; by default, one for each usable core")
      ->default_str("")
      ->check(CLI::Range(1, 1024));
  app.add_option("--engine", flags.engine, "What computes the GRUs")
      ->check(CLI::IsMember({"auto", "onednn", "fused"}));
  app.add_option("--precision", flags.precision, "How GRU weights are held")
      ->check(CLI::IsMember({"f32", "bf16"}));
  app.add_option("--idle-timeout", flags.idle_timeout_seconds,
                 "Seconds after which an unused session expires");
  app.add_option("--max-sessions", flags.max_sessions, "The most sessions open at once")
      ->check(CLI::Range(0, 1'000'000'000));
  app.add_option("--max-state-mib", flags.max_state_mib,
                 "The most state, in MiB, of all sessions; they take up to three times that")
      ->check(CLI::Range(0, 1'000'000'000));
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    std::string message = error.what();
    std::ranges::replace_if(
        message, [](unsigned char c) { return c < ' '; }, ' ');
    return Invalid(message, "; see --help");
  }
  if (!(flags.idle_timeout_seconds >= 1e-3 && flags.idle_timeout_seconds <= 1e9)) {
    return Invalid("--idle-timeout is ", flags.idle_timeout_seconds, ", expected 0.001 to 1e9");
  }
  return flags;
}

}  // namespace gruve
