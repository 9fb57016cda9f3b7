// Runs one step of a Triton sequence, which is a session whose steps may omit their position.

#ifndef GRUVE_API_OPEN_INFERENCE_SEQUENCE_STEP_H_
#define GRUVE_API_OPEN_INFERENCE_SEQUENCE_STEP_H_

#include <memory>

#include "gruve/api/common/handlers.h"
#include "gruve/api/open_inference/infer_call.h"

namespace gruve::open_inference {

// Queues for the session before it returns, and ends the call when the step has run.
void StepSequence(const Backend& backend, std::shared_ptr<InferCall> infer, Worker& worker);

absl::Status CheckStreamable(const ServedModel& served);

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_SEQUENCE_STEP_H_
