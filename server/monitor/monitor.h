#ifndef GRUVE_MONITOR_MONITOR_H_
#define GRUVE_MONITOR_MONITOR_H_

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/monitor/http_server.h"
#include "gruve/monitor/metrics.h"

namespace gruve {

// The HTTP side of the server: /livez, /readyz and /metrics. It is unready while it has no sources.
class Monitor {
 public:
  // Returns the port.
  absl::StatusOr<int> Listen(const std::string& address);
  // Waits for a scrape of the earlier sources to end. Set none before destroying them.
  void SetSources(const MetricSources& sources);

 private:
  HttpReply Answer(std::string_view path);

  std::mutex mutex_;
  MetricSources sources_;
  bool has_started_ = false;
  // Last, so that it stops first.
  std::unique_ptr<HttpServer> http_;
};

}  // namespace gruve

#endif  // GRUVE_MONITOR_MONITOR_H_
