// Runs a gruve-server as a child process of a benchmark.

#ifndef GRUVE_BENCH_SERVE_CHILD_SERVER_H_
#define GRUVE_BENCH_SERVE_CHILD_SERVER_H_

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gruve {

// It starts the gruve-server in this program's folder, serving the benchmarks' model on a free
// loopback port. It ends with this object, or with the thread that started it.
class ChildServer {
 public:
  explicit ChildServer(int layers = 1) : layers_(layers) {}
  ChildServer(const ChildServer&) = delete;
  ChildServer& operator=(const ChildServer&) = delete;
  ~ChildServer();

  // With `own_core`, it gets this thread's last core, and this thread keeps only the others.
  // Its heap and stacks cannot grow past `memory_cap_mib`, unless that is 0.
  absl::Status Start(const std::vector<std::string>& flags, bool own_core, int64_t memory_cap_mib);

  const std::string& address() const { return address_; }
  double ResidentMib() const { return StatusMib("VmRSS:"); }
  double PeakResidentMib() const { return StatusMib("VmHWM:"); }

 private:
  absl::Status AwaitAddress();
  double StatusMib(const std::string& field) const;

  const int layers_;
  std::filesystem::path folder_;
  pid_t pid_ = -1;
  std::string address_;
};

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_CHILD_SERVER_H_
