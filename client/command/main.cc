#include <new>

#include "absl/synchronization/mutex.h"
#include "gruve/client/command/arguments.h"
#include "gruve/client/command/terminal.h"
#include "gruve/client/internal/channel.h"
#include "gruve/tensor/status.h"

namespace {

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

absl::Status Run(const gruve::command::Arguments& arguments) {
  try {
    if (arguments.run != nullptr) GRUVE_RETURN_IF_ERROR(arguments.run(arguments));
  } catch (const std::bad_alloc&) {
    return gruve::TooLarge("out of memory");
  }
  return gruve::command::FlushOutput();
}

}  // namespace

int main(int argc, char** argv) {
  gruve::internal::SilenceGrpcLog();
  // Debian's Abseil otherwise searches for deadlocks each time gRPC takes a lock.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const auto arguments = gruve::command::ParseArguments(argc, argv);
  const absl::Status status = arguments.ok() ? Run(*arguments) : arguments.status();
  if (status.ok()) return 0;
  gruve::command::PrintToStderr(std::string(status.message()));
  return arguments.ok() ? kFailed : kBadUsage;
}
