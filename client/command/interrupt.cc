#include "gruve/client/command/interrupt.h"

#include <poll.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

std::atomic<bool> is_interrupted = false;

}  // namespace

void CatchInterrupts() {
  struct sigaction once = {};
  once.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  once.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) {
    // A shell has its background jobs ignore SIGINT, and that must hold.
    struct sigaction before = {};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &once, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

absl::Status CheckNotInterrupted() {
  return is_interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::Status AwaitStdin() {
  // The signal may go to another thread, which would not end the wait.
  constexpr int kLookMilliseconds = 200;
  for (pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};;) {
    const int ready = poll(&input, 1, kLookMilliseconds);
    // Ctrl-C also ends the program that writes to the pipe, which must not pass for a whole input.
    GRUVE_RETURN_IF_ERROR(CheckNotInterrupted());
    if (ready > 0) return absl::OkStatus();
    if (ready < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot wait for stdin");
  }
}

}  // namespace gruve::command
