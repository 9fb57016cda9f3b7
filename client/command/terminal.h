// The command's use of stdout, stderr, stdin and Ctrl-C.

#ifndef GRUVE_CLIENT_COMMAND_TERMINAL_H_
#define GRUVE_CLIENT_COMMAND_TERMINAL_H_

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gruve/io/text.h"

namespace gruve::command {

// Writes to stdout. Pass names through Printable first: they come from files and other clients.
void Print(std::string_view text);
// Fails if anything printed so far could not be written.
absl::Status FlushOutput();

// Writes "gruve: MESSAGE" to stderr as exactly one line, with control characters escaped.
void PrintToStderr(std::string_view message);

using Cells = std::vector<std::string>;

// Prints rows in columns aligned to the left, with each cell made printable.
void PrintColumns(const std::vector<Cells>& rows, std::string_view indent = "");

// A progress line on stderr, which is erased on destruction. It is shown only on a terminal.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  bool IsDue() const;
  void Show(std::string_view text);

 private:
  const bool on_terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

// Lets a command finish its step and save its work when it is told to stop. From now on, the first
// SIGINT or SIGTERM only makes the functions below fail, and a closed stdout only fails the writes
// to it. The same signal again ends the process.
void CatchInterrupts();

// Returns CANCELLED once such a signal has come.
absl::Status CheckNotInterrupted();

// Waits until a read of `descriptor` would not block, or such a signal comes.
absl::Status AwaitInput(int descriptor);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_TERMINAL_H_
