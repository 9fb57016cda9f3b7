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

// A program of this build, such as "gruve". It lies beside the running one.
std::filesystem::path ProgramPath(std::string_view name);

struct ProcessResult {
  // 128 plus the signal's number, if one ended it.
  int exit_code = 0;
  std::string out;
  std::string err;
};

std::ostream& operator<<(std::ostream& stream, const ProcessResult& result);

// A child process with pipes for its standard streams, to be used from one thread. It is killed
// when this is destroyed, and when the thread that made it ends, even by a crash. What cannot be
// done, or takes minutes, throws.
class Process {
 public:
  enum Output { kOut = 0, kErr = 1 };

  // `environment` holds NAME=VALUE entries that override this process's own.
  explicit Process(std::vector<std::string> arguments, std::vector<std::string> environment = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }

  // To its standard input. What it does not stay to read is dropped.
  void Write(std::string_view bytes) const;
  // Waits for the next line, and returns it without its end.
  std::string ReadLine(Output output = kOut);
  // All that it has written so far, read or not.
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
