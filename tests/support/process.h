// Child processes for tests.

#ifndef GRUVE_TESTING_PROCESS_H_
#define GRUVE_TESTING_PROCESS_H_

#include <sys/types.h>

#include <array>
#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <ostream>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

namespace gruve {

// Returns the path of a program of this build, such as "gruve", which is beside the test program.
std::filesystem::path ProgramPath(std::string_view name);

struct ProcessResult {
  // If a signal ended the process, this is 128 plus the signal's number.
  int exit_code = 0;
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, const ProcessResult& result);

// A child process with pipes for its standard streams. Not thread-safe. It is killed when this is
// destroyed, and when the thread that made it ends, even by a crash. A method throws if it fails,
// or if it has waited for minutes.
class Process {
 public:
  enum Output { kOut = 0, kErr = 1 };

  // `environment` holds NAME=VALUE entries that override this process's own.
  explicit Process(std::vector<std::string> arguments, std::vector<std::string> environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }

  // Writes to its standard input. If it exits first, the rest is dropped.
  void Write(std::string_view bytes) const;
  // Waits for the next line, and returns it without its end.
  std::string ReadLine(Output output = kOut);
  // Returns all that it has written so far, whether or not ReadLine has returned it.
  std::string Written(Output output) const;
  void Signal(int signal) const;
  // Closes its standard input, and waits for it to end. The result includes lines already read.
  ProcessResult Finish();

 private:
  void Collect(std::array<int, 2> pipes);

  pid_t pid_ = -1;
  int input_ = -1;
  std::array<size_t, 2> consumed_{};
  std::thread collector_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::array<std::string, 2> text_;
  bool ended_ = false;
};

// Runs a program to its end.
ProcessResult RunProcess(std::vector<std::string> arguments, std::string_view input = "");

}  // namespace gruve

#endif  // GRUVE_TESTING_PROCESS_H_
