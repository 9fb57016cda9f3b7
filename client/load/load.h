// A load generator for streaming models, light enough to share its cores with the server.

#ifndef GRUVE_LOAD_LOAD_H_
#define GRUVE_LOAD_LOAD_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "gruve/client/options.h"

namespace gruve {

struct LoadOptions {
  // As a Client takes it.
  std::string address = kDefaultAddress;
  ClientOptions client;
  std::string model;

  int64_t sessions = 1024;
  // The sessions form groups of this many, each stepped by one message. The last may be smaller.
  int64_t per_message = 256;
  // The groups are dealt out to these. Each has a thread. They go to the replicas in turn, and
  // there is at least one for each replica that can have a group.
  int connections = 1;
  double seconds = 5;
  // Steps a second over all sessions. With 0 the loop is closed: a session's next step is due when
  // its last is answered.
  double rate = 0;

  // Both are optional, and run on the calling thread: when the clock starts, and then a few times a
  // second.
  std::function<void()> on_start;
  std::function<void(double seconds, int64_t steps)> on_progress;

  // TLS and the token.
  ClientExtras extras{};
};

struct LoadResult {
  // From the start to the last answer, and at least LoadOptions::seconds.
  double seconds = 0;
  // Steps that were answered, and steps that were refused.
  int64_t steps = 0;
  int64_t errors = 0;
  std::string first_error;
  // Steps that fell due at a fixed rate, but whose sessions were still behind when time ran out.
  int64_t missed = 0;
  double steps_per_second = 0;
  // From when a step was due until its answer, to within 0.25%.
  double p50_us = 0;
  double p90_us = 0;
  double p99_us = 0;
  double max_us = 0;
  int connections = 0;
  // Whether the server has a state store. If so, by how many frames the durable position in an
  // answer was behind its session.
  bool stored = false;
  double durable_lag_mean = 0;
  int64_t durable_lag_max = 0;
};

// Opens the sessions, steps each once untimed, steps them a frame at a time for `seconds`, and
// closes them. A broken connection is an error.
absl::StatusOr<LoadResult> RunLoad(const LoadOptions& options);

}  // namespace gruve

#endif  // GRUVE_LOAD_LOAD_H_
