#include "gruve/serving/process_limits.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>
#include <vector>

#include "absl/strings/str_split.h"

namespace gruve {
namespace {

// Returns the folders of the process's cgroup and of its ancestors, for version 2 and for one
// controller of version 1. In a container only some of them exist, since its own cgroup is mounted
// as the root.
std::vector<std::filesystem::path> CgroupFolders(const std::filesystem::path& root,
                                                 const std::string& controller) {
  std::vector<std::filesystem::path> folders;
  std::ifstream memberships(root / "proc/self/cgroup");
  // A line is NUMBER:CONTROLLERS:PATH, and version 2 lists no controllers.
  for (std::string line; std::getline(memberships, line);) {
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    if (!fields[1].empty() && std::ranges::count(controllers, controller) == 0) continue;
    folders.push_back(root / "sys/fs/cgroup" / (fields[1].empty() ? "" : controller));
    for (const auto& name : std::filesystem::path(fields[2]).relative_path()) {
      folders.push_back(folders.back() / name);
    }
  }
  return folders;
}

int UsableCores(const std::filesystem::path& root) {
  cpu_set_t allowed;
  double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                     ? CPU_COUNT(&allowed)
                     : std::thread::hardware_concurrency();
  for (const std::filesystem::path& folder : CgroupFolders(root, "cpu")) {
    // Without a quota, version 2 says "max", which does not parse, and version 1 says -1.
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
      std::ifstream(folder / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  }
  return std::max(1, static_cast<int>(cores));
}

int64_t UsableMemory(const std::filesystem::path& root) {
  uint64_t bytes = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const auto resource : {RLIMIT_DATA, RLIMIT_AS}) {
    rlimit limit = {};
    if (getrlimit(resource, &limit) == 0) bytes = std::min<uint64_t>(bytes, limit.rlim_cur);
  }
  for (const std::filesystem::path& folder : CgroupFolders(root, "memory")) {
    // Without a limit, version 2 says "max", which does not parse, and version 1 a huge number.
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      uint64_t limit = 0;
      if (std::ifstream(folder / name) >> limit) bytes = std::min(bytes, limit);
    }
  }
  return static_cast<int64_t>(bytes);
}

}  // namespace

ProcessLimits ReadProcessLimits(const std::filesystem::path& root) {
  return {UsableCores(root), UsableMemory(root)};
}

}  // namespace gruve
