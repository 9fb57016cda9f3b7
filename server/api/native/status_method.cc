// The native method GetStatus.

#include "gruve/api/native/methods.h"

namespace gruve {
namespace {

void DescribeCounters(const ModelCounters& counters, v1::ModelStatus& model) {
  model.set_sessions(counters.sessions.value());
  model.set_requests(counters.requests.value());
  model.set_errors(counters.errors.value());
  model.set_rows(counters.batch_rows.sum());
  model.set_batches(counters.batch_rows.count());
  model.set_timed_requests(counters.compute.count());
  const std::chrono::nanoseconds latency(counters.queue.sum() + counters.compute.sum());
  model.set_latency_seconds(Seconds(latency).count());
}

void DescribeStore(const StoreCounters& counters, v1::StoreStatus& store) {
  store.set_up(counters.up);
  store.set_sessions(counters.stored_sessions);
  store.set_unsaved_sessions(counters.unsaved_sessions);
  store.set_lag_seconds(counters.durable_lag_seconds);
}

v1::ServerStatus StatusOf(const Backend& backend) {
  v1::ServerStatus status;
  status.set_version(GRUVE_VERSION);
  status.set_sessions(backend.sessions.table->session_count());
  if (const SessionPersister* persister = backend.sessions.persister) {
    DescribeStore(persister->counters(), *status.mutable_store());
  }
  for (const ModelState& state : backend.models.Index()) {
    v1::ModelStatus& model = *status.add_models();
    model.set_name(state.name);
    model.set_version(state.version);
    model.set_ready(state.ready);
    model.set_problem(state.reason);
    const auto served = backend.models.Find(state.name);
    if (served.ok()) DescribeCounters(*(*served)->counters, model);
  }
  return status;
}

}  // namespace

Method StatusMethod(const Backend& backend) {
  const TimePoint start = std::chrono::steady_clock::now();
  return {GruveMethod("GetStatus"), [&backend, start](Call& call, Worker& /*worker*/) {
            v1::ServerStatus status = StatusOf(backend);
            status.set_ready(call.server_is_ready());
            status.set_uptime_seconds(Seconds(std::chrono::steady_clock::now() - start).count());
            call.Reply(status);
          }};
}

}  // namespace gruve
