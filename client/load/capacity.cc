#include "gruve/load/capacity.h"

#include <algorithm>

#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<Capacity> FindCapacity(LoadOptions options, double hop_seconds,
                                      const LoadRunner& run) {
  constexpr double kResolution = 0.03;
  // Fewer sessions than the closed loop's can be a little faster, since their state stays in cache.
  constexpr double kHeadroom = 1.25;
  options.rate = 0;
  GRUVE_ASSIGN_OR_RETURN(const LoadResult peak, run(options));
  if (peak.steps == 0)
    return absl::UnknownError("every step failed, the first with: " + peak.first_error);

  // An overload shows only once its backlog is a hop long, which at kResolution takes this long.
  options.seconds = std::max(options.seconds, hop_seconds / kResolution);
  const int connections = options.connections;
  Capacity capacity;
  auto too_many = static_cast<int64_t>(kHeadroom * peak.steps_per_second * hop_seconds) + 2;
  while (static_cast<double>(too_many - capacity.streams) >
         std::max(1.0, kResolution * static_cast<double>(capacity.streams))) {
    const int64_t streams = options.sessions = (capacity.streams + too_many) / 2;
    const int64_t messages = (streams + options.per_message - 1) / options.per_message;
    options.connections = static_cast<int>(std::min<int64_t>(connections, messages));
    options.rate = std::max(static_cast<double>(streams) / hop_seconds, 1.0);
    const absl::StatusOr<LoadResult> result = run(options);
    // A server that has no room for the sessions cannot carry them.
    if (absl::IsResourceExhausted(result.status())) {
      capacity.refusal = std::string(result.status().message());
      too_many = streams;
      continue;
    }
    GRUVE_RETURN_IF_ERROR(result.status());
    // The steps of the last hop may still be unsent when time runs out.
    const bool kept_up =
        result->errors == 0 && result->missed <= streams && result->p99_us < 1e6 * hop_seconds;
    capacity.trials.push_back({streams, *result, kept_up});
    (kept_up ? capacity.streams : too_many) = streams;
  }
  return capacity;
}

}  // namespace gruve
