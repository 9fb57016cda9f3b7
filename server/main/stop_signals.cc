#include "gruve/main/stop_signals.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "gruve/log/log.h"

namespace gruve {
namespace {

// Ends the listener. Unlike SIGUSR1, it has no effect if it comes from outside later.
constexpr int kEndOfLoading = SIGURG;

sigset_t StopSet() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

}  // namespace

StopSignals::StopSignals() {
  // A closed connection, or a limit on the size of files, is an error of the call that meets it.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  sigset_t signals = StopSet();
  sigaddset(&signals, kEndOfLoading);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  listener_ = std::thread([signals] {
    int signal = 0;
    if (sigwait(&signals, &signal) != 0 || signal == kEndOfLoading) return;
    LogInfo("stopped while loading");
    _exit(0);
  });
}

void StopSignals::Hold() {
  if (!listener_.joinable()) return;
  pthread_kill(listener_.native_handle(), kEndOfLoading);
  listener_.join();
}

bool StopSignals::Wait(std::chrono::nanoseconds most) {
  constexpr int64_t kSecond = 1'000'000'000;
  const sigset_t signals = StopSet();
  const timespec limit = {most.count() / kSecond, most.count() % kSecond};
  while (sigtimedwait(&signals, nullptr, &limit) < 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

}  // namespace gruve
