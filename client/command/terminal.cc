#include "gruve/client/command/terminal.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>

#include "absl/strings/ascii.h"
#include "gruve/tensor/status.h"

namespace gruve::command {
namespace {

constexpr auto kRedrawInterval = std::chrono::milliseconds(250);
constexpr char kEraseLine[] = "\r\x1b[K";

std::atomic<bool> is_interrupted = false;

size_t PrintedWidth(const std::string& cell) {
  return std::ranges::count_if(Printable(cell), [](char c) { return (c & 0xc0) != 0x80; });
}

}  // namespace

void Print(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stdout); }

absl::Status FlushOutput() {
  if (std::fflush(stdout) != 0) return absl::ErrnoToStatus(errno, "cannot write to stdout");
  if (std::ferror(stdout) != 0) return absl::DataLossError("cannot write to stdout");
  return absl::OkStatus();
}

void PrintToStderr(std::string_view message) {
  std::fputs(("gruve: " + Printable(message) + "\n").c_str(), stderr);
}

void PrintColumns(const std::vector<Cells>& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const Cells& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    // A last cell may be long, as an error is, without widening its column.
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      widths[i] = std::max(widths[i], PrintedWidth(row[i]));
    }
  }
  for (const Cells& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      line += Printable(row[i]);
      if (i + 1 < row.size()) line.append(widths[i] - PrintedWidth(row[i]) + 2, ' ');
    }
    absl::StripTrailingAsciiWhitespace(&line);
    Print(line + "\n");
  }
}

Progress::Progress() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

Progress::~Progress() {
  if (shown_) std::fputs(kEraseLine, stderr);
}

bool Progress::IsDue() const {
  return on_terminal_ && std::chrono::steady_clock::now() - last_ >= kRedrawInterval;
}

void Progress::Show(std::string_view text) {
  std::fputs(absl::StrCat(kEraseLine, Piece(text)).c_str(), stderr);
  shown_ = true;
  last_ = std::chrono::steady_clock::now();
}

void CatchInterrupts() {
  struct sigaction once = {};
  once.sa_handler = [](int /*signal*/) { is_interrupted = true; };
  once.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) {
    // Leave an ignored signal alone: a shell makes its background jobs ignore SIGINT.
    struct sigaction before = {};
    sigaction(signal, nullptr, &before);
    if (before.sa_handler != SIG_IGN) sigaction(signal, &once, nullptr);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

absl::Status CheckNotInterrupted() {
  return is_interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::Status AwaitInput(int descriptor) {
  // Poll with a timeout, since a signal that goes to another thread would not end the wait.
  constexpr int kPollMilliseconds = 200;
  for (pollfd input = {.fd = descriptor, .events = POLLIN};;) {
    const int ready = poll(&input, 1, kPollMilliseconds);
    // Check this first: Ctrl-C also ends the writer of the pipe, which looks like the end of input.
    GRUVE_RETURN_IF_ERROR(CheckNotInterrupted());
    if (ready > 0) return absl::OkStatus();
    if (ready < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "cannot wait for input");
  }
}

}  // namespace gruve::command
