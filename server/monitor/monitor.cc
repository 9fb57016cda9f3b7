#include "gruve/monitor/monitor.h"

namespace gruve {

absl::StatusOr<int> Monitor::Listen(const HostPort& address) {
  GRUVE_ASSIGN_OR_RETURN(
      http_, ProbeServer::Start(address, [this](std::string_view path) { return Answer(path); }));
  return http_->port();
}

void Monitor::SetSources(const MetricSources& sources) {
  const MutexLock lock(mutex_);
  sources_ = sources;
  has_started_ = true;
}

ProbeReply Monitor::Answer(std::string_view path) {
  if (path == "/livez") return {200, "live\n"};
  const MutexLock lock(mutex_);
  if (path == "/readyz") {
    if (sources_.is_ready()) return {200, "ready\n"};
    return {503, has_started_ ? "draining\n" : "loading\n"};
  }
  if (path == "/metrics") {
    return {200, MetricsText(sources_), "text/plain; version=0.0.4; charset=utf-8"};
  }
  return {404, "expected /livez, /readyz or /metrics\n"};
}

}  // namespace gruve
