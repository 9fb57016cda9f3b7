// The server's metrics, in Prometheus's text format. Each part keeps its own counters, which are
// only read here, so a request pays nothing for the Prometheus library.

#ifndef GRUVE_MONITOR_METRICS_H_
#define GRUVE_MONITOR_METRICS_H_

#include <string>

#include "gruve/repository/repository.h"
#include "gruve/serving/serving_core.h"
#include "gruve/serving/session_context.h"
#include "gruve/transport/tcp/connection_acceptor.h"

namespace gruve {

// The parts that metrics are read from. All are null until the server has started.
struct MetricSources {
  bool is_ready() const { return core != nullptr && core->is_ready(); }

  ServingCore* core = nullptr;
  ConnectionAcceptor* acceptor = nullptr;
  const Repository* models = nullptr;
  SessionStorage sessions;
};

std::string MetricsText(const MetricSources& sources);

}  // namespace gruve

#endif  // GRUVE_MONITOR_METRICS_H_
