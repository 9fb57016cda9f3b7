// What one step does to one session: it happens exactly once, or not at all.

#ifndef GRUVE_SESSION_SESSION_STEP_H_
#define GRUVE_SESSION_SESSION_STEP_H_

#include <span>

#include "gruve/session/scheduler.h"

namespace gruve {

struct SessionStep {
  // Held by the caller.
  ServedSession* session = nullptr;
  // As the request names them.
  uint64_t generation = 0;
  uint64_t position = 0;
  // What the request does not name is taken from the session. Only a step that names its position
  // can be repeated.
  bool names_generation = true;
  bool names_position = true;
  bool allows_non_finite = false;
  // The caller sets its tensors and row, and reads its status. With an error, it is passed over.
  StepRow row;

  uint64_t input_hash = 0;
  bool is_repeat = false;
};

// Checks each step against its session, runs them as one batch, and commits those that succeed.
// The outputs of those that fail are zero.
void RunSessionSteps(const StepRunner& layout, std::span<SessionStep> steps, Worker& worker);

void ClearStepOutputs(const StepRow& row);

}  // namespace gruve

#endif  // GRUVE_SESSION_SESSION_STEP_H_
