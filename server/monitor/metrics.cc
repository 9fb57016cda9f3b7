#include "gruve/monitor/metrics.h"

#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <limits>
#include <map>
#include <vector>

#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace gruve {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

// Gathers samples into families, by name.
class Samples {
 public:
  void Count(const char* name, const char* help, double value, const Labels& labels = {}) {
    Add(name, help, prometheus::MetricType::Counter, labels).counter.value = value;
  }
  void Gauge(const char* name, const char* help, double value, const Labels& labels = {}) {
    Add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = value;
  }
  // The values in `from` are divided by `per_unit`, to convert them to the metric's unit.
  template <typename Buckets>
  void Histogram(const char* name, const char* help, const Buckets& from, double per_unit,
                 const Labels& labels) {
    auto& to = Add(name, help, prometheus::MetricType::Histogram, labels).histogram;
    for (int bucket = 0; bucket < Buckets::kBuckets; ++bucket) {
      to.sample_count += from.count(bucket);
      to.bucket.push_back({to.sample_count, Buckets::Bound(bucket) / per_unit});
    }
    to.bucket.back().upper_bound = std::numeric_limits<double>::infinity();
    to.sample_sum = from.sum() / per_unit;
  }

  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& Add(const char* name, const char* help, prometheus::MetricType type,
                                const Labels& labels) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) family = families_.insert(family, {name, help, type});
    return family->metric.emplace_back(prometheus::ClientMetric{.label = labels});
  }

  std::vector<prometheus::MetricFamily> families_;
};

double SecondsOn(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

const double kProcessStart = SecondsOn(CLOCK_REALTIME);

void AddProcessSamples(Samples& out) {
  // Without /proc, these stay 0.
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  out.Gauge("gruve_build_info", "Always 1.", 1, {{"version", GRUVE_VERSION}});
  out.Count("process_cpu_seconds_total", "CPU time used.", SecondsOn(CLOCK_PROCESS_CPUTIME_ID));
  out.Gauge("process_resident_memory_bytes", "Resident memory.", resident_pages * getpagesize());
  out.Gauge("process_virtual_memory_bytes", "Virtual memory.", virtual_pages * getpagesize());
  out.Gauge("process_start_time_seconds", "When it started, since 1970.", kProcessStart);
}

void AddServingSamples(ServingCore& core, ConnectionAcceptor& acceptor, Samples& out) {
  core.ForEachMethod([&out](const ServingCore::MethodName& name, const AnswerCounters& answers) {
    for (int code = 0; code < std::ssize(answers.by_code); ++code) {
      const int64_t count = answers.by_code[code].value();
      if (code != 0 && count == 0) continue;
      out.Count("gruve_rpc_requests_total", "Calls, and messages of streams, that were answered.",
                count,
                {{"service", name.first},
                 {"method", name.second},
                 {"code", absl::StatusCodeToString(static_cast<absl::StatusCode>(code))}});
    }
  });
  out.Gauge("gruve_connections", "Open connections.", acceptor.CountConnections());
  out.Count("gruve_refused_connections_total", "Connections refused at the limit.",
            acceptor.refused());
  out.Gauge("gruve_streams", "Open streams and calls.", core.open_streams());
  out.Gauge("gruve_queued_bytes", "Requests and replies under way.", core.budget().used());
  out.Gauge("gruve_queued_limit_bytes", "The limit on gruve_queued_bytes.", core.budget().limit());
}

void AddRequestSamples(const ModelCounters& counters, const Labels& model, Samples& out) {
  out.Gauge("gruve_model_sessions", "Sessions in memory.", counters.sessions.value(), model);
  out.Count("gruve_model_requests_total", "Whole-sequence requests, and messages of steps.",
            counters.requests.value(), model);
  out.Count("gruve_model_errors_total", "Requests that failed, or had a row that did.",
            counters.errors.value(), model);
  out.Histogram("gruve_model_queue_seconds", "How long a request waited for its batch.",
                counters.queue, 1e9, model);
  out.Histogram("gruve_model_compute_seconds", "How long a request's batch took.", counters.compute,
                1e9, model);
  out.Histogram("gruve_model_batch_rows", "Rows in a batch.", counters.batch_rows, 1, model);
}

void AddModelSamples(const Repository& models, Samples& out) {
  for (const ModelState& state : models.Index()) {
    const Labels model = {{"model", state.name}};
    out.Gauge("gruve_model_ready", "1 if the model is served.", state.ready, model);
    const absl::StatusOr<LoadedModel> loaded = models.Lookup(state.name);
    if (!loaded.ok()) continue;
    out.Gauge("gruve_model_stale", "1 if newer files of the model failed to load.",
              !state.reason.empty(), model);
    out.Gauge("gruve_model_info", "Always 1, for the version that is served.", 1,
              {model[0],
               {"version", std::to_string(loaded->served->version)},
               {"fingerprint", loaded->served->fingerprint},
               {"precision", loaded->info->precision()}});
  }
  std::map<std::string, std::vector<std::shared_ptr<ModelCounters>>> versions;
  for (const auto& served : models.InMemory()) versions[served->name].push_back(served->counters);
  for (const auto& [name, counters] : versions) {
    out.Gauge("gruve_model_versions", "Versions in memory, with those that only sessions use.",
              counters.size(), {{"model", name}});
    AddRequestSamples(*counters[0], {{"model", name}}, out);
  }
  const Repository::Counters counters = models.counters();
  out.Count("gruve_model_loads_total", "Versions loaded from files.", counters.loads);
  out.Count("gruve_model_load_failures_total", "Versions whose files failed to load.",
            counters.load_failures);
}

void AddSessionSamples(const SessionTable& sessions, Samples& out) {
  out.Gauge("gruve_sessions", "Sessions in memory.", sessions.session_count());
  out.Gauge("gruve_sessions_limit", "The limit on gruve_sessions.", sessions.limits().max_sessions);
  out.Gauge("gruve_state_bytes", "The state of the sessions in memory.", sessions.state_bytes());
  out.Gauge("gruve_state_limit_bytes", "The limit on gruve_state_bytes.",
            sessions.limits().max_state_bytes);
}

void AddStoreSamples(const StoreCounters& store, Samples& out) {
  out.Gauge("gruve_store_up", "0 while the state store is down or takes no writes.", store.up);
  out.Count("gruve_store_failures_total", "Failed operations of the store.", store.failures);
  out.Count("gruve_store_writes_total", "Records written.", store.writes);
  out.Count("gruve_store_written_bytes_total", "Bytes of records written.", store.written_bytes);
  out.Count("gruve_store_loads_total", "Sessions taken from the store.", store.loads);
  out.Count("gruve_store_fenced_writes_total",
            "Writes refused, as another replica had the session.", store.fenced_writes);
  out.Count("gruve_store_refused_records_total", "Records that were damaged, or of other weights.",
            store.refused_records);
  out.Count("gruve_store_parked_sessions_total", "Sessions that left memory for the store.",
            store.parked);
  out.Gauge("gruve_store_sessions", "Sessions in the store.", store.stored_sessions);
  out.Gauge("gruve_store_unsaved_sessions", "Sessions with steps that are not yet durable.",
            store.unsaved_sessions);
  out.Gauge("gruve_store_durable_lag_seconds",
            "The age of the oldest step that is not yet durable.", store.durable_lag_seconds);
  out.Gauge("gruve_store_checkpoint_lag_seconds",
            "The longest that a step had waited, in the last checkpoint.",
            store.checkpoint_lag_seconds);
  out.Gauge("gruve_store_checkpoint_seconds", "How long the last checkpoint took.",
            store.checkpoint_seconds);
}

}  // namespace

std::string MetricsText(const MetricSources& sources) {
  Samples out;
  AddProcessSamples(out);
  out.Gauge("gruve_ready", "1 once it listens, and until it drains.", sources.is_ready());
  if (sources.core == nullptr) return out.Text();
  AddServingSamples(*sources.core, *sources.acceptor, out);
  AddModelSamples(*sources.models, out);
  AddSessionSamples(*sources.sessions.table, out);
  if (sources.sessions.persister) AddStoreSamples(sources.sessions.persister->counters(), out);
  return out.Text();
}

}  // namespace gruve
