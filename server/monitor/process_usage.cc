#include "gruve/monitor/process_usage.h"

#include <unistd.h>

#include <ctime>
#include <fstream>

namespace gruve {
namespace {

double SecondsOn(clockid_t clock) noexcept {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

const double kProcessStart = SecondsOn(CLOCK_REALTIME);

}  // namespace

ProcessUsage ReadProcessUsage() {
  int64_t virtual_pages = 0;
  int64_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> virtual_pages >> resident_pages;
  return {.cpu_seconds = SecondsOn(CLOCK_PROCESS_CPUTIME_ID),
          .start_seconds = kProcessStart,
          .resident_bytes = resident_pages * getpagesize(),
          .virtual_bytes = virtual_pages * getpagesize()};
}

}  // namespace gruve
