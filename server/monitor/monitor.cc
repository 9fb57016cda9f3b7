#include "gruve/monitor/monitor.h"

#include <mutex>
#include <shared_mutex>

#include "gruve/monitor/http.h"
#include "gruve/rpc/rpc_server.h"

namespace gruve {

struct Monitor::Shared {
  HttpReply Answer(std::string_view path) {
    if (path == "/livez") return {200, "live\n"};
    const std::shared_lock lock(mutex);
    if (path == "/readyz") {
      if (sources.rpc != nullptr && sources.rpc->ready()) return {200, "ready\n"};
      return {503, has_started ? "draining\n" : "loading\n"};
    }
    if (path == "/metrics") {
      return {200, MetricsText(sources), "text/plain; version=0.0.4; charset=utf-8"};
    }
    return {404, "expected /livez, /readyz or /metrics\n"};
  }

  std::shared_mutex mutex;
  MetricSources sources;
  bool has_started = false;
};

Monitor::Monitor() : shared_(std::make_shared<Shared>()) {}

absl::StatusOr<int> Monitor::Listen(const std::string& address) {
  return ServeHttp(address,
                   [shared = shared_](std::string_view path) { return shared->Answer(path); });
}

void Monitor::SetSources(const MetricSources& sources) {
  const std::unique_lock lock(shared_->mutex);
  shared_->sources = sources;
  shared_->has_started = true;
}

}  // namespace gruve
