#include "gruve/main/stop_signals.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

#include "gruve/log/log.h"

namespace gruve {
namespace {

// Hold ends the listener with this signal. It has no effect if it comes from outside later.
constexpr int kEndOfLoading = SIGURG;

bool HasDefaultAction(int signal) {
  struct sigaction action = {};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_DFL;
}

sigset_t StopSet() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  // Linux delivers a blocked signal even if it is ignored, which would defeat nohup.
  for (const int signal : {SIGHUP, SIGQUIT, SIGXCPU, SIGPWR}) {
    if (HasDefaultAction(signal)) sigaddset(&signals, signal);
  }
  return signals;
}

// These would end the process without a checkpoint, although none of them asks it to stop. A
// handler that a profiler or a sanitizer has installed stays.
void IgnoreOtherSignals() {
  const auto ignore = [](int signal) {
    if (HasDefaultAction(signal)) std::signal(signal, SIG_IGN);
  };
  // A closed connection, or a limit on file size, then shows as an error of the system call.
  for (const int signal : {SIGPIPE, SIGXFSZ}) ignore(signal);
  for (const int signal : {SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGSTKFLT}) {
    ignore(signal);
  }
  for (int signal = SIGRTMIN; signal <= SIGRTMAX; ++signal) ignore(signal);
}

}  // namespace

StopSignals::StopSignals() {
  IgnoreOtherSignals();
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

bool StopSignals::Wait(std::chrono::nanoseconds timeout) {
  constexpr int64_t kSecond = 1'000'000'000;
  const sigset_t signals = StopSet();
  const timespec limit = {timeout.count() / kSecond, timeout.count() % kSecond};
  while (sigtimedwait(&signals, nullptr, &limit) < 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

}  // namespace gruve
