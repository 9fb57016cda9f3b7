#ifndef GRUVE_MONITOR_METRICS_H_
#define GRUVE_MONITOR_METRICS_H_

#include <string>

namespace gruve {

class Keeper;
class Repository;
class RpcServer;
class SessionTable;

// What metrics are read from. All are null until the server has started.
struct MetricSources {
  const Repository* models = nullptr;
  const SessionTable* sessions = nullptr;
  RpcServer* rpc = nullptr;
  // Null without a state store.
  const Keeper* keeper = nullptr;
};

// In Prometheus's text format. The parts keep their own counters, which are only read here, so a
// request pays nothing for the library.
std::string MetricsText(const MetricSources& sources);

}  // namespace gruve

#endif  // GRUVE_MONITOR_METRICS_H_
