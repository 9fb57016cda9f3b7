#ifndef GRUVE_MONITOR_MONITOR_H_
#define GRUVE_MONITOR_MONITOR_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/monitor/metrics.h"

namespace gruve {

// The HTTP side of the server: /livez, /readyz and /metrics. It answers from Listen until the
// process ends, and is unready while it has no sources.
class Monitor {
 public:
  Monitor();

  // Returns the port.
  absl::StatusOr<int> Listen(const std::string& address);
  // Waits for scrapes of the earlier sources to end. Set none before destroying them.
  void SetSources(const MetricSources& sources);

 private:
  struct Shared;
  const std::shared_ptr<Shared> shared_;
};

}  // namespace gruve

#endif  // GRUVE_MONITOR_MONITOR_H_
