// Runs code that may crash or hang on a damaged file in a child process.

#ifndef GRUVE_IMPORT_KERAS_CHILD_PROCESS_H_
#define GRUVE_IMPORT_KERAS_CHILD_PROCESS_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gruve::keras {

using ChildAnswer = absl::StatusOr<std::vector<std::string>>;

struct ChildLimits {
  int64_t cpu_seconds;
  // The address space that it may use beyond what it has once it has read the request.
  int64_t memory_bytes;
};

// Starts `program`, and returns its answer to `request`, or `crash_status` if it crashes or runs
// out of time. The program is looked for beside the file that holds this code, and then on PATH.
// It does not fork, so it is safe in any process that has threads.
ChildAnswer AskChild(const std::string& program, std::span<const std::string_view> request,
                     const absl::Status& crash_status);

// The whole `main` of such a program.
[[noreturn]] void AnswerParent(ChildAnswer (*answer_for)(const std::vector<std::string>& request),
                               ChildLimits (*limits_for)(int64_t request_bytes)) noexcept;

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_CHILD_PROCESS_H_
