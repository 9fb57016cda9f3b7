// A bare gRPC server, which shows the least time that a round trip can take.

#ifndef GRUVE_BENCH_SERVE_ECHO_SERVER_H_
#define GRUVE_BENCH_SERVE_ECHO_SERVER_H_

#include "absl/status/status.h"

namespace gruve {

// Sends each message of a stream straight back, on one completion queue. It serves one stream at a
// time on a free loopback port, until it is killed.
absl::Status RunEchoServer();

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_ECHO_SERVER_H_
