#ifndef GRUVE_MONITOR_PROCESS_USAGE_H_
#define GRUVE_MONITOR_PROCESS_USAGE_H_

#include <cstdint>

namespace gruve {

struct ProcessUsage {
  double cpu_seconds = 0;
  // Since 1970.
  double start_seconds = 0;
  // 0 where there is no /proc.
  int64_t resident_bytes = 0;
  int64_t virtual_bytes = 0;
};

ProcessUsage ReadProcessUsage();

}  // namespace gruve

#endif  // GRUVE_MONITOR_PROCESS_USAGE_H_
