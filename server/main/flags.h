#ifndef GRUVE_MAIN_FLAGS_H_
#define GRUVE_MAIN_FLAGS_H_

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/gru/engine.h"
#include "gruve/log/log.h"
#include "gruve/rpc/rpc_server.h"
#include "gruve/session/keeper.h"
#include "gruve/store/open_store.h"

namespace gruve {

// The command line and the GRUVE_ variables, as the options of each part.
struct Flags {
  std::string models;
  // 0 for never.
  std::chrono::nanoseconds reload_interval = std::chrono::seconds(1);
  EngineOptions engine;

  RpcServer::Options rpc;
  WorkLimits work;
  SessionLimits sessions;
  // Without an address there is no store.
  StoreOptions store;
  KeeperOptions keeper;

  // Empty for no HTTP.
  std::string http_address;
  LogFormat log_format = LogFormat::kPlain;
  std::chrono::nanoseconds drain_delay{};

  // The GRUVE_ variables that mean nothing to it, and so may be misspelt.
  std::vector<std::string> unknown_variables;
};

// Empty after it has printed the help or the version.
absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, char** argv);

}  // namespace gruve

#endif  // GRUVE_MAIN_FLAGS_H_
