// Helpers for the benchmarks, which open and step a group of sessions with one message.

#ifndef GRUVE_BENCH_SERVE_GROUPS_H_
#define GRUVE_BENCH_SERVE_GROUPS_H_

#include <chrono>

#include "gruve/client/client.h"
#include "gruve/tensor/status.h"

namespace gruve {

using BenchClock = std::chrono::steady_clock;

// The model that the benchmarks serve: its layers are as wide as its input.
inline constexpr char kBenchModel[] = "gru";
inline constexpr int64_t kBenchWidth = 128;

// Returns the error of the whole message, or else that of its first failed row.
absl::Status FirstError(const v1::StreamResponse& response);
// Sends `request`, waits for its response, and returns the first error.
absl::Status Exchange(StepStream& stream, const v1::StreamRequest& request,
                      v1::StreamResponse& response);

// Opens sessions from a random state, and returns the request for their first step.
absl::StatusOr<v1::StreamRequest> OpenGroup(StepStream& stream, int64_t count,
                                            const v1::OpenSessionsRequest& options = {},
                                            int layers = 1);
// Takes one step, and updates the positions in `request` for the next.
absl::Status StepGroup(StepStream& stream, v1::StreamRequest& request,
                       v1::StreamResponse& response);

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_GROUPS_H_
