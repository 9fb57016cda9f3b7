// Runs code that may crash or hang on a damaged file in a child process.

#ifndef GRUVE_IMPORT_KERAS_CHILD_PROCESS_H_
#define GRUVE_IMPORT_KERAS_CHILD_PROCESS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve::keras {

using ChildAnswer = absl::StatusOr<std::vector<std::string>>;

struct ChildLimits {
  int64_t cpu_seconds;
  // The address space that it may use beyond what it inherits.
  int64_t memory_bytes;
};

// Runs `work` in a forked process and returns its answer, or `crash_status` if it crashes or runs
// out of time. The child has one thread, so `work` must need no lock that another thread may hold.
ChildAnswer RunInChild(const std::function<ChildAnswer()>& work, const ChildLimits& limits,
                       const absl::Status& crash_status);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_CHILD_PROCESS_H_
