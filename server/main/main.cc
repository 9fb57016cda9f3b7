#include <malloc.h>

#include <csignal>
#include <cstdio>

#include "gruve/log/log.h"
#include "gruve/main/cpu_quota.h"
#include "gruve/main/flags.h"
#include "gruve/rpc/rpc_server.h"
#include "gruve/service/all_methods.h"

namespace gruve {
namespace {

// Call it before any thread starts, so that all inherit the mask and only sigtimedwait sees them.
sigset_t BlockStopSignals() {
  std::signal(SIGPIPE, SIG_IGN);
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signals;
}

// By default, malloc gives the buffers of each large message back to the kernel, and then faults
// them in again for the next.
void KeepFreedMemory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 64 << 20);
}

absl::Status Serve(const Flags& flags) {
  const sigset_t stop_signals = BlockStopSignals();
  GRUVE_ASSIGN_OR_RETURN(const Engine engine, ParseEngine(flags.engine));
  Repository models(
      {engine, flags.precision == "bf16" ? Precision::kBFloat16 : Precision::kFloat32});
  GRUVE_RETURN_IF_ERROR(models.LoadFiles(flags.models));
  KeepFreedMemory();

  const int threads = flags.threads > 0 ? flags.threads : UsableCores();
  SessionTable sessions({.max_sessions = flags.max_sessions,
                         .max_state_bytes = flags.max_state_mib << 20,
                         .idle_timeout = std::chrono::ceil<std::chrono::nanoseconds>(
                             std::chrono::duration<double>(flags.idle_timeout_seconds))});
  BulkPool bulk(sessions, threads);
  GRUVE_ASSIGN_OR_RETURN(const auto server, RpcServer::Start({flags.listen, threads},
                                                             AllMethods(models), sessions, bulk));
  LogInfo(absl::StrCat("listening on ", flags.listen.substr(0, flags.listen.rfind(':')), ":",
                       server->port()));

  const timespec sweep_interval = {.tv_sec = 1};
  while (sigtimedwait(&stop_signals, nullptr, &sweep_interval) < 0) sessions.Sweep();
  LogInfo("shutting down");
  return absl::OkStatus();
}

}  // namespace
}  // namespace gruve

int main(int argc, char** argv) {
  const auto flags = gruve::ParseFlags(argc, argv);
  const absl::Status status = flags.ok() && *flags ? gruve::Serve(**flags) : flags.status();
  if (status.ok()) return 0;
  std::fprintf(stderr, "gruve-server: %s\n", std::string(status.message()).c_str());
  return flags.ok() ? 1 : 2;
}
