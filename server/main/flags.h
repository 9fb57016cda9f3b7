#ifndef GRUVE_MAIN_FLAGS_H_
#define GRUVE_MAIN_FLAGS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace gruve {

struct Flags {
  std::string models;
  std::string listen = "127.0.0.1:8001";
  // 0 for one a core.
  int threads = 0;
  std::string engine = "auto";
  std::string precision = "f32";
  double idle_timeout_seconds = 600;
  int64_t max_sessions = 2'000'000;
  int64_t max_state_mib = 4096;
};

// Empty after it has printed the help or the version.
absl::StatusOr<std::optional<Flags>> ParseFlags(int argc, char** argv);

}  // namespace gruve

#endif  // GRUVE_MAIN_FLAGS_H_
