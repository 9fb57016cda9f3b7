#include "gruve/client_testing/replica.h"

#include <utility>

#include "gtest/gtest.h"

namespace gruve {

ReplicaProcess::ReplicaProcess(std::filesystem::path models, std::vector<std::string> flags)
    : models_(std::move(models)),
      flags_(std::move(flags)),
      server_(std::make_unique<ServerProcess>(models_, flags_)),
      relay_(server_->address()) {}

// The relay refuses first, since the server's port may pass to another program.
void ReplicaProcess::Stop() {
  relay_.SetMode(Relay::Mode::kRefuse);
  const ProcessResult result = server_->Stop();
  EXPECT_EQ(result.exit_code, 0) << result;
}

void ReplicaProcess::Kill() {
  relay_.SetMode(Relay::Mode::kRefuse);
  server_->Kill();
}

void ReplicaProcess::Start() {
  server_ = std::make_unique<ServerProcess>(models_, flags_);
  relay_.SetTarget(server_->address());
  relay_.SetMode(Relay::Mode::kPass);
}

}  // namespace gruve
