// Measures how much throughput the server keeps when it is overloaded.

#ifndef GRUVE_BENCH_SERVE_OVERLOAD_H_
#define GRUVE_BENCH_SERVE_OVERLOAD_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gruve {

// Starts a server on one core under a memory cap. For about `seconds`, it alternates between
// finding the peak throughput and sending three times that, answered or not. Any flags replace the
// server's limits of 128 MiB and 0.02 seconds of queued work.
absl::Status MeasureOverload(int seconds, int layers, const std::vector<std::string>& server_flags);

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_OVERLOAD_H_
