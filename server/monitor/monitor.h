// The HTTP endpoints for operators: /livez, /readyz and /metrics.

#ifndef GRUVE_MONITOR_MONITOR_H_
#define GRUVE_MONITOR_MONITOR_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/base/mutex.h"
#include "gruve/monitor/metrics.h"
#include "gruve/transport/http/probe_server.h"

namespace gruve {

// Serves those endpoints. It reports the server as not ready until SetSources gives it sources.
class Monitor {
 public:
  // Returns the port.
  absl::StatusOr<int> Listen(const HostPort& address);
  // Waits for any scrape to end. Set empty sources before destroying the current ones.
  void SetSources(const MetricSources& sources);

 private:
  ProbeReply Answer(std::string_view path);

  Mutex mutex_;
  MetricSources sources_ ABSL_GUARDED_BY(mutex_);
  bool has_started_ ABSL_GUARDED_BY(mutex_) = false;
  // This comes last, so that its thread stops first.
  std::unique_ptr<ProbeServer> http_;
};

}  // namespace gruve

#endif  // GRUVE_MONITOR_MONITOR_H_
