#include <malloc.h>

#include <chrono>
#include <cstdio>
#include <memory>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gruve/io/text.h"
#include "gruve/log/log.h"
#include "gruve/main/flags.h"
#include "gruve/main/stop_signals.h"
#include "gruve/monitor/monitor.h"
#include "gruve/repository/watcher.h"
#include "gruve/service/all_methods.h"

namespace gruve {
namespace {

// By default, malloc gives the buffers of each large message back to the kernel, and then faults
// them in again for the next. What loading left over is not needed again.
void KeepFreedMemory() {
  malloc_trim(0);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

void LogAddress(const char* words, const std::string& asked, int port) {
  const std::string address = absl::StrCat(asked.substr(0, asked.rfind(':')), ":", port);
  LogInfo(words + address, {{"address", address}});
}

// Null without a store.
absl::StatusOr<std::unique_ptr<Keeper>> StartKeeper(const Flags& flags, Repository& models,
                                                    SessionTable& sessions) {
  if (flags.store.address.empty()) return nullptr;
  GRUVE_ASSIGN_OR_RETURN(auto store, OpenStore(flags.store));
  KeeperOptions options = flags.keeper;
  options.find_model = [&models](const std::string& name, int64_t version,
                                 const std::string& fingerprint) {
    return models.FindStored(name, version, fingerprint);
  };
  auto keeper = std::make_unique<Keeper>(std::move(options), std::move(store), sessions);
  models.UseStore(*keeper);
  return keeper;
}

// Tries for a few seconds, or until the next signal.
absl::Status WriteLastCheckpoint(Keeper& keeper) {
  constexpr auto kPatience = std::chrono::seconds(5);
  constexpr auto kPause = std::chrono::milliseconds(250);
  const auto deadline = std::chrono::steady_clock::now() + kPatience;
  absl::Status status = keeper.Checkpoint();
  while (!status.ok() && std::chrono::steady_clock::now() < deadline &&
         !StopSignals::Wait(kPause)) {
    status = keeper.Checkpoint();
  }
  return Within("the last checkpoint failed, so sessions go back to their durable positions",
                status);
}

absl::Status Drain(const Flags& flags, RpcServer& server, Keeper* keeper) {
  // First, since a proxy moves sessions away as soon as it finds the server unready.
  if (keeper != nullptr) keeper->BeginDrain();
  server.BeginDrain();
  LogInfo("shutting down");
  // Load balancers take a while to hear that it is unready. A second signal cuts this short.
  StopSignals::Wait(flags.drain_delay);
  server.Stop();
  return keeper != nullptr ? WriteLastCheckpoint(*keeper) : absl::OkStatus();
}

absl::Status Serve(const Flags& flags) {
  StopSignals signals;
  for (const std::string& name : flags.unknown_variables) {
    LogWarning("the variable " + Quoted(name) + " matches no flag, and is ignored");
  }
  Monitor monitor;
  if (!flags.http_address.empty()) {
    GRUVE_ASSIGN_OR_RETURN(const int port, monitor.Listen(flags.http_address));
    LogAddress("http on ", flags.http_address, port);
  }
  Repository models(flags.engine);
  SessionTable sessions(flags.sessions);
  BulkPool bulk(sessions, flags.rpc.threads, flags.work);
  GRUVE_ASSIGN_OR_RETURN(const auto keeper, StartKeeper(flags, models, sessions));
  GRUVE_RETURN_IF_ERROR(models.LoadFiles(flags.models));
  KeepFreedMemory();
  const Watcher watcher(models, flags.reload_interval);
  const std::jthread archiver([&keeper](const std::stop_token& stop) {
    if (keeper == nullptr) return;
    const absl::Status status = ArchiveModelsOfStoredSessions(*keeper, stop);
    if (status.ok()) return;
    LogWarning(absl::StrCat("stored sessions may lack a copy of their model: ", status.message()));
  });
  signals.Hold();
  GRUVE_ASSIGN_OR_RETURN(const auto server,
                         RpcServer::Start(flags.rpc, AllMethods(models), sessions, bulk));
  monitor.SetSources({&models, &sessions, server.get(), keeper.get()});
  const absl::Cleanup stop_monitoring = [&monitor] { monitor.SetSources({}); };
  for (const std::string& warning : server->Warnings()) LogWarning(warning);
  LogAddress("listening on ", flags.rpc.address, server->port());

  while (!StopSignals::Wait(std::chrono::seconds(1))) {
    sessions.Sweep();
    models.FreeUnused();
    server->RefreshTokens();
  }
  return Drain(flags, *server, keeper.get());
}

}  // namespace
}  // namespace gruve

int main(int argc, char** argv) {
  const auto flags = gruve::ParseFlags(argc, argv);
  if (flags.ok() && !*flags) return 0;
  const auto format = flags.ok() ? (*flags)->log_format : gruve::LogFormat::kPlain;
  gruve::SetLogFormat(format);
  const absl::Status status = flags.ok() ? gruve::Serve(**flags) : flags.status();
  if (status.ok()) return 0;
  const std::string message(status.message());
  if (format == gruve::LogFormat::kJson) {
    gruve::LogError(message);
  } else {
    std::fprintf(stderr, "gruve-server: %s\n", gruve::Printable(message).c_str());
  }
  return flags.ok() ? 1 : 2;
}
