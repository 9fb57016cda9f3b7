#ifndef GRUVE_BENCH_SERVE_OWN_SERVER_H_
#define GRUVE_BENCH_SERVE_OWN_SERVER_H_

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gruve {

// The gruve-server beside this program, serving the benchmarks' model on a free loopback port. It
// ends with this object, or with the thread that started it.
class OwnServer {
 public:
  explicit OwnServer(int layers = 1) : layers_(layers) {}
  OwnServer(const OwnServer&) = delete;
  OwnServer& operator=(const OwnServer&) = delete;
  ~OwnServer();

  // With `own_core`, it gets this thread's last core, and this thread keeps the others for good.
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

#endif  // GRUVE_BENCH_SERVE_OWN_SERVER_H_
