// Checks that the server's memory does not grow over a long run.

#ifndef GRUVE_BENCH_SERVE_SOAK_H_
#define GRUVE_BENCH_SERVE_SOAK_H_

#include <string>
#include <vector>

#include "absl/status/status.h"

namespace gruve {

// Starts a server and, for `seconds`, gives it a light load in which sessions and connections keep
// coming and going. It reports the server's resident memory over that time.
absl::Status Soak(int seconds, const std::vector<std::string>& server_flags);

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_SOAK_H_
