// gruve-server: builds the parts from the flags, serves until a signal comes, and drains.

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "gruve/api/native/methods.h"
#include "gruve/api/open_inference/methods.h"
#include "gruve/api/web/routes.h"
#include "gruve/io/text.h"
#include "gruve/log/log.h"
#include "gruve/main/flags.h"
#include "gruve/main/stop_signals.h"
#include "gruve/monitor/monitor.h"
#include "gruve/repository/watcher.h"
#include "gruve/transport/grpc/grpc_server.h"
#include "gruve/transport/http/web_server.h"

namespace gruve {
namespace {

// How often the main thread reads the token files, and frees what has expired.
constexpr std::chrono::nanoseconds kUpkeepInterval = std::chrono::seconds(1);

// By default, malloc returns the buffers of each large message to the kernel, and then faults them
// in again for the next. This keeps them, after first returning what loading has freed.
void KeepFreedMemory() {
  malloc_trim(0);
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

void LogAddress(const char* words, const HostPort& asked, int port) {
  const std::string address = HostPort{asked.host, port}.ToString();
  LogInfo(words + address, {{"address", address}});
}

// Returns null if there is no store.
absl::StatusOr<std::unique_ptr<SessionPersister>> StartPersister(const Flags& flags,
                                                                 Repository& models,
                                                                 SessionTable& sessions) {
  if (flags.store.address.empty()) return nullptr;
  GRUVE_ASSIGN_OR_RETURN(auto store, OpenStore(flags.store));
  PersisterOptions options = flags.persister;
  options.find_model = [&models](const std::string& name, int64_t version,
                                 const std::string& fingerprint) {
    return models.FindStored(name, version, fingerprint);
  };
  auto persister =
      std::make_unique<SessionPersister>(std::move(options), std::move(store), sessions);
  models.UseStore(*persister);
  return persister;
}

// Tries for a few seconds, or until the next signal.
absl::Status WriteLastCheckpoint(SessionPersister& persister) {
  constexpr auto kRetryTime = std::chrono::seconds(5);
  constexpr auto kPause = std::chrono::milliseconds(250);
  const auto deadline = std::chrono::steady_clock::now() + kRetryTime;
  absl::Status status = persister.Checkpoint();
  while (!status.ok() && std::chrono::steady_clock::now() < deadline &&
         !StopSignals::Wait(kPause)) {
    status = persister.Checkpoint();
  }
  return Within("the last checkpoint failed, so sessions go back to their durable positions",
                status);
}

void Drain(const Flags& flags, ServingCore& core, Authenticator& authenticator,
           SessionPersister* persister) {
  // Make steps durable first, since a proxy moves sessions away as soon as it finds the server
  // unready.
  if (persister != nullptr) persister->BeginDrain();
  core.BeginDrain();
  LogInfo("shutting down");
  // Load balancers take a while to hear that it is unready. A second signal cuts this short.
  const TimePoint end = std::chrono::steady_clock::now() + flags.drain_delay;
  for (auto left = flags.drain_delay; left.count() > 0;
       left = end - std::chrono::steady_clock::now()) {
    if (StopSignals::Wait(std::min(left, kUpkeepInterval))) break;
    authenticator.RefreshTokens();
  }
}

// Returns null if there is no --web-listen.
absl::StatusOr<std::unique_ptr<WebServer>> StartWebServer(
    const Flags& flags, std::vector<Route> routes, const TlsWatcher& tls, ListeningSockets sockets,
    ConnectionAcceptor& acceptor, ServingCore& core) {
  if (!flags.web_listen) return nullptr;
  const int port = sockets.port;
  SitePolicy sites(flags.access, sockets.is_loopback);
  auto server = WebServer::Start(std::move(routes), flags.threads, tls, std::move(sites),
                                 std::move(sockets), acceptor, core);
  if (server.ok()) LogAddress("web on ", *flags.web_listen, port);
  return server;
}

absl::Status Serve(const Flags& flags) {
  StopSignals signals;
  for (const std::string& name : flags.unknown_variables) {
    LogWarning("the variable " + Quoted(name) + " matches no flag, and is ignored");
  }
  Monitor monitor;
  if (flags.http_listen) {
    GRUVE_ASSIGN_OR_RETURN(const int port, monitor.Listen(*flags.http_listen));
    LogAddress("http on ", *flags.http_listen, port);
  }
  Repository models(flags.engine);
  SessionTable sessions(flags.sessions);
  Backend backend = {models, {&sessions}};
  GRUVE_ASSIGN_OR_RETURN(const auto persister, StartPersister(flags, models, sessions));
  backend.sessions.persister = persister.get();
  BulkPool bulk(flags.threads, flags.work);
  const absl::Cleanup stop_persister = [&persister] {
    if (persister != nullptr) persister->Stop();
  };
  GRUVE_RETURN_IF_ERROR(models.LoadFiles(flags.models));
  KeepFreedMemory();
  const Watcher watcher(models, flags.reload_interval);
  const std::jthread archiver([&persister](const std::stop_token& stop) {
    if (persister == nullptr) return;
    const absl::Status status = ArchiveModelsOfStoredSessions(*persister, stop);
    if (status.ok()) return;
    LogWarning(absl::StrCat("stored sessions may lack a copy of their model: ", status.message()));
  });
  signals.Hold();

  GRUVE_ASSIGN_OR_RETURN(TlsFiles tls_files, ReadTlsFiles(flags.access));
  TlsWatcher tls(flags.access, std::move(tls_files));
  GRUVE_ASSIGN_OR_RETURN(ListeningSockets sockets, ListenOn(*flags.listen));
  GRUVE_ASSIGN_OR_RETURN(ListeningSockets web_sockets,
                         flags.web_listen ? ListenOn(*flags.web_listen) : ListeningSockets());
  const int port = sockets.port;
  GRUVE_ASSIGN_OR_RETURN(
      const auto authenticator,
      Authenticator::Open(flags.access, sockets.is_loopback && web_sockets.is_loopback));
  backend.authenticator = authenticator.get();
  ConnectionAcceptor acceptor(flags.max_connections, authenticator->needs_credentials());
  ServingCore core(flags.serving, *authenticator, bulk);
  const auto share_limits = [&] {
    const bool has_several = authenticator->has_several_owners();
    sessions.set_has_several_owners(has_several);
    acceptor.set_has_several_owners(has_several);
    core.set_has_several_owners(has_several);
  };
  share_limits();
  std::vector<Method> methods;
  AddNativeMethods(backend, methods);
  AddOpenInferenceMethods(backend, methods);
  GRUVE_ASSIGN_OR_RETURN(const auto server, GrpcServer::Start(methods, flags.threads, tls,
                                                              std::move(sockets), acceptor, core));
  GRUVE_ASSIGN_OR_RETURN(const auto web, StartWebServer(flags, WebRoutes(backend, methods), tls,
                                                        std::move(web_sockets), acceptor, core));
  monitor.SetSources({&core, &acceptor, &models, backend.sessions});
  const absl::Cleanup stop_monitoring = [&monitor] { monitor.SetSources({}); };
  for (const std::string& warning : authenticator->Warnings()) LogWarning(warning);
  for (const std::string& warning : tls.Current()->warnings) LogWarning(warning);
  LogAddress("listening on ", *flags.listen, port);

  while (!StopSignals::Wait(kUpkeepInterval)) {
    sessions.Sweep();
    models.FreeUnused();
    authenticator->RefreshTokens();
    share_limits();
    tls.Refresh();
  }
  Drain(flags, core, *authenticator, persister.get());
  server->Stop();
  if (web != nullptr) web->Stop();
  return persister != nullptr ? WriteLastCheckpoint(*persister) : absl::OkStatus();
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
