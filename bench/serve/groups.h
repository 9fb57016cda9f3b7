// Groups of sessions that one message steps.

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

// Of the message, or else of a row.
absl::Status FirstError(const v1::StreamResponse& response);
absl::Status Exchange(StepStream& stream, const v1::StreamRequest& request,
                      v1::StreamResponse& response);

// Opens sessions from a random state, and returns the request for their first step.
absl::StatusOr<v1::StreamRequest> OpenGroup(StepStream& stream, int64_t count,
                                            const v1::OpenSessionsRequest& options = {},
                                            int layers = 1);
// Leaves `request` ready for the next step.
absl::Status StepGroup(StepStream& stream, v1::StreamRequest& request,
                       v1::StreamResponse& response);

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_GROUPS_H_
