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
  // As for a Client.
  std::string address = kDefaultAddress;
  ClientOptions client;
  std::string model;

  int64_t sessions = 1024;
  // The sessions form groups of this many, each stepped by one message. The last may be smaller.
  int64_t per_message = 256;
  // The groups are spread over this many connections, each with a thread. Connections go to the
  // replicas in turn, and are added until each replica has one, if there are enough groups.
  int connections = 1;
  double seconds = 5;
  // The steps per second of all sessions together. With 0 the loop is closed: a session's next step
  // is due when its last is answered.
  double rate = 0;

  // Both are optional, and run on the calling thread. The first runs when the timed part starts,
  // and the second a few times a second.
  std::function<void()> on_start;
  std::function<void(double seconds, int64_t steps)> on_progress;

  ClientExtras extras{};
  // The inputs of every step, without an axis of rows. If there are none, one frame is made up.
  NamedTensors inputs{};
};

struct LoadResult {
  // The time from the start to the last answer, and at least LoadOptions::seconds.
  double seconds = 0;
  // Steps that were answered, and steps that were refused.
  int64_t steps = 0;
  int64_t errors = 0;
  std::string first_error;
  // Steps that fell due at a fixed rate, but whose sessions were still behind when time ran out.
  int64_t missed = 0;
  double steps_per_second = 0;
  // Latency is the time from when a step was due until its answer. It is accurate to 0.25%.
  double p50_us = 0;
  double p90_us = 0;
  double p99_us = 0;
  double max_us = 0;
  int connections = 0;
  // Whether the server has a state store. If so, the lag is the number of frames by which the
  // durable position in an answer was behind the session's position.
  bool stored = false;
  double durable_lag_mean = 0;
  int64_t durable_lag_max = 0;
};

// Opens the sessions, steps each once untimed, steps them a frame at a time for `seconds`, and
// closes them. A broken connection is an error.
absl::StatusOr<LoadResult> RunLoad(const LoadOptions& options);

}  // namespace gruve

#endif  // GRUVE_LOAD_LOAD_H_
