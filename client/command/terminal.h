// What the command writes to stdout and stderr.

#ifndef GRUVE_CLIENT_COMMAND_TERMINAL_H_
#define GRUVE_CLIENT_COMMAND_TERMINAL_H_

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gruve/io/text.h"

namespace gruve::command {

// Names come from files and from other clients, so pass each through Printable first.
void Print(std::string_view text);
// An error if anything printed so far could not be written.
absl::Status FlushOutput();

// One line on stderr, whatever `message` holds.
void Tell(std::string_view message);

using Cells = std::vector<std::string>;

// Prints rows in columns aligned to the left, with each cell made printable.
void PrintColumns(const std::vector<Cells>& rows, std::string_view indent = "");

// A line on stderr that is rewritten as long work goes on, and erased after it. Only a terminal
// gets it.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  // Whether it is time to show something new.
  bool IsDue() const;
  void Show(std::string_view text);

 private:
  const bool on_terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_TERMINAL_H_
