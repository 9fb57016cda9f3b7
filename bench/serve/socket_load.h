// A closed-loop load of audio over WebSockets.

#ifndef GRUVE_BENCH_SERVE_SOCKET_LOAD_H_
#define GRUVE_BENCH_SERVE_SOCKET_LOAD_H_

#include <string>

#include "absl/status/status.h"

namespace gruve {

// Each of `count` sockets sends the bytes of `packet_file` to `target`, and again after each
// answer, for a second and a half. It prints the number of answers. The model must give no audio.
absl::Status LoadSockets(const std::string& address, const std::string& target,
                         const std::string& packet_file, int count);

}  // namespace gruve

#endif  // GRUVE_BENCH_SERVE_SOCKET_LOAD_H_
