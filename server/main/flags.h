// The server's flags and GRUVE_ variables, as the options of each part. The defaults are those of
// the parts' own structs, fitted to the process's cores and memory.

#ifndef GRUVE_MAIN_FLAGS_H_
#define GRUVE_MAIN_FLAGS_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/base/host_port.h"
#include "gruve/gru/engine.h"
#include "gruve/log/log.h"
#include "gruve/persistence/session_persister.h"
#include "gruve/serving/serving_core.h"
#include "gruve/store/open_store.h"

namespace gruve {

struct Flags {
  std::string models;
  // 0 turns reloading off.
  std::chrono::nanoseconds reload_interval = std::chrono::seconds(1);
  EngineOptions engine;

  std::optional<HostPort> listen = HostPort{"127.0.0.1", 8001};
  std::optional<HostPort> web_listen;
  // The number of workers for each of those two.
  int threads = 0;
  int max_connections = 10'000;
  AccessOptions access;
  ServingLimits serving;
  WorkLimits work;
  SessionLimits sessions;
  // Without an address there is no store.
  StoreOptions store;
  PersisterOptions persister;

  std::optional<HostPort> http_listen;
  LogFormat log_format = LogFormat::kPlain;
  std::chrono::nanoseconds drain_delay{};

  // The GRUVE_ variables that match no flag, and so may be misspelt.
  std::vector<std::string> unknown_variables;
};

// Returns nothing after it has printed the help or the version.
absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, char** argv);

}  // namespace gruve

#endif  // GRUVE_MAIN_FLAGS_H_
