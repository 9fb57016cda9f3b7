// Runs gruve-server for a test.

#ifndef GRUVE_TESTING_SERVER_PROCESS_H_
#define GRUVE_TESTING_SERVER_PROCESS_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "gruve/testing/process.h"

namespace gruve {

// A real gruve-server. It is ready once constructed, and is killed as a Process is.
class ServerProcess {
 public:
  // The server listens on a free loopback port, unless `flags` has "--listen". `environment` holds
  // NAME=VALUE entries.
  explicit ServerProcess(const std::filesystem::path& models,
                         const std::vector<std::string>& flags = {},
                         const std::vector<std::string>& environment = {});

  // HOST:PORT.
  const std::string& address() const { return address_; }
  // Empty without --http-listen.
  const std::string& http_address() const { return http_address_; }
  Process& process() { return process_; }

  // Waits for a line of the log that has `text`, after the lines already waited for.
  std::string WaitForLog(std::string_view text);
  // Returns the whole log so far.
  std::string log() const { return process_.Written(Process::kErr); }

  // Sends SIGTERM, and waits for it to end.
  ProcessResult Stop();
  // The same with SIGKILL.
  ProcessResult Kill();
  // Sends SIGSTOP, and returns once the server has stopped running.
  void Pause();
  void Resume();

 private:
  Process process_;
  std::string address_;
  std::string http_address_;
};

}  // namespace gruve

#endif  // GRUVE_TESTING_SERVER_PROCESS_H_
