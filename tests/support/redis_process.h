// Runs Redis for a test.

#ifndef GRUVE_TESTING_REDIS_PROCESS_H_
#define GRUVE_TESTING_REDIS_PROCESS_H_

#include <memory>
#include <string>
#include <vector>

#include "gruve/testing/paths.h"
#include "gruve/testing/process.h"

namespace gruve {

// Redis takes port 0 to mean no port at all, so it must be told a free one.
int FreePort();

// A real redis-server on a free loopback port, with an append-only file that it syncs before each
// reply. It is ready once constructed, and is killed as a Process is.
class RedisProcess {
 public:
  // `flags`, such as {"--requirepass", "secret"}, override the usual ones.
  explicit RedisProcess(std::vector<std::string> flags = {});

  int port() const { return port_; }
  // Returns the value for the server's --state flag.
  std::string url() const { return "redis://127.0.0.1:" + std::to_string(port_); }
  // This is valid only while Redis runs.
  Process& process() { return *process_; }

  void Kill() { process_.reset(); }
  // Starts Redis again on the same port and file. Kills it first if it still runs.
  void Start();
  // Runs redis-cli, and returns what it prints without the last line end.
  std::string Command(const std::vector<std::string>& words) const;

 private:
  const std::vector<std::string> flags_;
  const TempDir folder_;
  const int port_;
  // Null while it is stopped.
  std::unique_ptr<Process> process_;
};

}  // namespace gruve

#endif  // GRUVE_TESTING_REDIS_PROCESS_H_
