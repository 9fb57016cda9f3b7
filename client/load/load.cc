#include "gruve/load/load.h"

#include <sys/prctl.h>

#include <algorithm>
#include <deque>
#include <future>
#include <optional>
#include <thread>

#include "gruve/client/internal/address.h"
#include "gruve/client/internal/credentials.h"
#include "gruve/load/lane.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

using Clock = Lane::Clock;
using Seconds = std::chrono::duration<double>;

constexpr auto kProgressInterval = std::chrono::milliseconds(200);

absl::Status CheckRange(const char* name, double value, double least, double most) {
  if (value >= least && value <= most) return absl::OkStatus();
  return Invalid(name, " is ", value, ", expected ", least, " to ", static_cast<int64_t>(most));
}

int64_t GroupCount(const LoadOptions& options) {
  return (options.sessions + options.per_message - 1) / options.per_message;
}

int64_t GroupSize(const LoadOptions& options, int64_t group) {
  return std::min(options.per_message, options.sessions - group * options.per_message);
}

absl::Status CheckLoadOptions(const LoadOptions& options) {
  GRUVE_RETURN_IF_ERROR(
      CheckRange("the number of sessions", static_cast<double>(options.sessions), 1, 1e8));
  GRUVE_RETURN_IF_ERROR(CheckRange("the number of steps a message",
                                   static_cast<double>(options.per_message), 1, 65536));
  GRUVE_RETURN_IF_ERROR(CheckRange("the number of connections", options.connections, 1, 1024));
  GRUVE_RETURN_IF_ERROR(CheckRange("the number of seconds", options.seconds, 0.001, 1e7));
  if (options.rate != 0) GRUVE_RETURN_IF_ERROR(CheckRange("the rate", options.rate, 1, 1e9));
  if (options.connections > GroupCount(options)) {
    return Invalid(options.sessions, " sessions at ", options.per_message,
                   " a message are too few to use ", options.connections, " connections");
  }
  return absl::OkStatus();
}

// Releases each group's steps when they fall due, evenly spaced, until `end` or until stopped. It
// has a thread of its own because gRPC's waits are rounded to milliseconds.
class Pacer {
 public:
  Pacer(const LoadOptions& options, std::deque<Lane>& lanes, Clock::time_point start,
        Clock::time_point end)
      : thread_([&, start, end] { Run(options, lanes, start, end); }) {}

  ~Pacer() {
    stop_.set_value();
    thread_.join();
  }

 private:
  void Run(const LoadOptions& options, std::deque<Lane>& lanes, Clock::time_point start,
           Clock::time_point end) {
    // By default, Linux may wake a thread 50 µs late.
    prctl(PR_SET_TIMERSLACK, 1);
    const int64_t groups = GroupCount(options);
    const auto lane_count = static_cast<int64_t>(lanes.size());
    for (int64_t turn = 0, steps = 0;; ++turn) {
      const int64_t group = turn % groups;
      const Clock::time_point due = start + std::chrono::round<Clock::duration>(
                                                Seconds(static_cast<double>(steps) / options.rate));
      if (due >= end || Clock::now() >= end) return;
      if (stopped_.wait_until(due) == std::future_status::ready) return;
      lanes[group % lane_count].Release(group / lane_count, due);
      steps += GroupSize(options, group);
    }
  }

  std::promise<void> stop_;
  const std::future<void> stopped_ = stop_.get_future();
  std::thread thread_;
};

int64_t CountSteps(const std::deque<Lane>& lanes) {
  int64_t steps = 0;
  for (const Lane& lane : lanes) steps += lane.steps();
  return steps;
}

absl::Status Drive(const LoadOptions& options, std::deque<Lane>& lanes, Clock::time_point start) {
  const Clock::time_point end =
      start + std::chrono::round<Clock::duration>(Seconds(options.seconds));
  const double period = options.rate > 0 ? static_cast<double>(options.sessions) / options.rate : 0;
  // The first failure cancels the other lanes, so it is the one to report.
  absl::Status failure;
  std::once_flag failed;
  std::vector<std::future<void>> serving;
  for (Lane& lane : lanes) {
    lane.Start({end, Seconds(period)});
    serving.push_back(std::async(std::launch::async, [&] {
      const absl::Status status = lane.Serve();
      if (status.ok()) return;
      std::call_once(failed, [&] { failure = status; });
      for (Lane& other : lanes) other.Cancel();
    }));
  }

  std::optional<Pacer> pacer;
  if (options.rate > 0) {
    pacer.emplace(options, lanes, start, end);
  } else {
    for (int64_t group = 0; group < GroupCount(options); ++group) {
      lanes[group % lanes.size()].Release(group / lanes.size(), Clock::now());
    }
  }
  for (const std::future<void>& lane : serving) {
    while (lane.wait_for(kProgressInterval) != std::future_status::ready) {
      if (options.on_progress) {
        options.on_progress(Seconds(Clock::now() - start).count(), CountSteps(lanes));
      }
    }
  }
  return failure;
}

LoadResult Summarise(const LoadOptions& options, const std::deque<Lane>& lanes,
                     Clock::time_point start) {
  LoadResult result = {.seconds = options.seconds,
                       .steps = CountSteps(lanes),
                       .connections = static_cast<int>(lanes.size())};
  int64_t lag_rows = 0;
  double lag_sum = 0;
  LatencyHistogram latencies;
  for (const Lane& lane : lanes) {
    const Lane::Tally& tally = lane.tally();
    result.seconds = std::max(result.seconds, Seconds(tally.last_answer - start).count());
    result.errors += tally.errors;
    if (result.first_error.empty()) result.first_error = std::string(tally.first_error.message());
    latencies.Merge(tally.latencies);
    result.stored = result.stored || lane.stored();
    result.durable_lag_max = std::max(result.durable_lag_max, tally.lag_max);
    lag_rows += tally.lag_rows;
    lag_sum += tally.lag_sum;
  }
  if (lag_rows > 0) result.durable_lag_mean = lag_sum / static_cast<double>(lag_rows);
  const auto due = static_cast<int64_t>(options.rate * options.seconds);
  result.missed = std::max<int64_t>(due - result.steps - result.errors, 0);
  result.steps_per_second = static_cast<double>(result.steps) / result.seconds;
  result.p50_us = latencies.QuantileMicros(0.5);
  result.p90_us = latencies.QuantileMicros(0.9);
  result.p99_us = latencies.QuantileMicros(0.99);
  result.max_us = latencies.QuantileMicros(1);
  return result;
}

absl::Status SetUpLanes(const LoadOptions& options, const v1::ModelInfo& model,
                        std::deque<Lane>& lanes) {
  GRUVE_ASSIGN_OR_RETURN(const auto replicas, internal::ResolveEndpoints(options.address));
  const int64_t groups = GroupCount(options);
  const int64_t count = std::clamp<int64_t>(std::ssize(replicas), options.connections, groups);
  for (int64_t i = 0; i < count; ++i) {
    const internal::Endpoint& replica = replicas[i % replicas.size()];
    ClientExtras extras = options.extras;
    if (internal::UsesTls(extras.tls) && extras.tls.server_name.empty()) {
      extras.tls.server_name = replica.name;
    }
    int64_t sessions = 0;
    for (int64_t group = i; group < groups; group += count) sessions += GroupSize(options, group);
    GRUVE_RETURN_IF_ERROR(lanes.emplace_back(options, replica.address, extras).Open(sessions));
  }
  for (int64_t group = 0; group < groups; ++group) {
    GRUVE_RETURN_IF_ERROR(lanes[group % count].AddGroup(model, GroupSize(options, group)));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoadResult> RunLoad(const LoadOptions& options) {
  GRUVE_RETURN_IF_ERROR(CheckLoadOptions(options));
  GRUVE_ASSIGN_OR_RETURN(
      const v1::ModelInfo model,
      Client(options.address, options.client, options.extras).DescribeModel(options.model));
  if (!model.error().empty()) {
    return absl::FailedPreconditionError(
        absl::StrCat("model ", Quoted(options.model), " failed to load: ", model.error()));
  }
  std::deque<Lane> lanes;
  GRUVE_RETURN_IF_ERROR(SetUpLanes(options, model, lanes));

  if (options.on_start) options.on_start();
  const Clock::time_point start = Clock::now();
  GRUVE_RETURN_IF_ERROR(Drive(options, lanes, start));
  return Summarise(options, lanes, start);
}

}  // namespace gruve
