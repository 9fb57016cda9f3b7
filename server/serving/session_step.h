// Applies steps to sessions that the caller holds. A step takes effect exactly once, or not at all.

#ifndef GRUVE_SERVING_SESSION_STEP_H_
#define GRUVE_SERVING_SESSION_STEP_H_

#include <span>

#include "gruve/session/session_table.h"

namespace gruve {

struct SessionStep {
  ServedSession* session = nullptr;
  // The generation and position that the request names.
  uint64_t generation = 0;
  uint64_t position = 0;
  // If one of these flags is false, the session's own generation or position is used. Only a step
  // that names its position can be repeated.
  bool names_generation = true;
  bool names_position = true;
  bool allows_non_finite = false;
  // The caller sets the row's tensors and index, and reads its status. A row that already has an
  // error is skipped.
  StepRow row;

  uint64_t input_hash = 0;
  bool is_repeat = false;
  // Holds the next state if that is large.
  std::unique_ptr<std::byte[]> next_block;
};

// Checks each step against its session, runs them as one batch, and commits those that succeed.
// The outputs of those that fail are zero.
void RunSessionSteps(const StepRunner& runner, std::span<SessionStep> steps, SessionTable& table,
                     Worker& worker);

void ClearStepOutputs(const StepRow& row);

// These return the errors of a step for a session that is not where the request expects it.
absl::Status WrongGenerationError(const ServedSession& session, uint64_t generation);
absl::Status WrongPositionError(const ServedSession& session, uint64_t position);

}  // namespace gruve

#endif  // GRUVE_SERVING_SESSION_STEP_H_
