// The cores and the memory that this process really has.

#ifndef GRUVE_SERVING_PROCESS_LIMITS_H_
#define GRUVE_SERVING_PROCESS_LIMITS_H_

#include <cstdint>
#include <filesystem>

namespace gruve {

struct ProcessLimits {
  int cores = 1;
  int64_t memory_bytes = 0;
};

// Returns the least that the machine, the process's own limits, its cgroup and that cgroup's
// ancestors allow. A CPU quota is rounded up. /proc and /sys are read under `root`.
ProcessLimits ReadProcessLimits(const std::filesystem::path& root = "/");

}  // namespace gruve

#endif  // GRUVE_SERVING_PROCESS_LIMITS_H_
