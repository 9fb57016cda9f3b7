#ifndef GRUVE_CLIENT_TESTING_REPLICA_H_
#define GRUVE_CLIENT_TESTING_REPLICA_H_

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "gruve/client_testing/relay.h"
#include "gruve/testing/server_process.h"

namespace gruve {

// A real server behind a relay, whose address stays the same through restarts. For one thread,
// which must outlive it.
class ReplicaProcess {
 public:
  ReplicaProcess(std::filesystem::path models, std::vector<std::string> flags);

  const std::string& address() const { return relay_.address(); }
  Relay& relay() { return relay_; }
  // The one that was started last.
  ServerProcess& server() { return *server_; }

  // With SIGTERM, after which it must exit with 0.
  void Stop();
  void Kill();
  // After either of those.
  void Start();

 private:
  const std::filesystem::path models_;
  const std::vector<std::string> flags_;
  std::unique_ptr<ServerProcess> server_;
  Relay relay_;
};

}  // namespace gruve

#endif  // GRUVE_CLIENT_TESTING_REPLICA_H_
