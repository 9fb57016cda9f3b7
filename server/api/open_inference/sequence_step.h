// Runs one step of a Triton sequence, which is a session whose steps may omit their position.

#ifndef GRUVE_API_OPEN_INFERENCE_SEQUENCE_STEP_H_
#define GRUVE_API_OPEN_INFERENCE_SEQUENCE_STEP_H_

#include <memory>

#include "gruve/api/common/handlers.h"
#include "gruve/api/open_inference/infer_call.h"

namespace gruve::open_inference {

// Joins the session's queue before it returns, so steps run in the order of these calls. Answers
// the request once the step has run.
void StepSequence(const Backend& backend, std::shared_ptr<InferCall> infer, Worker& worker);

absl::Status CheckStreamable(const ServedModel& served);

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_SEQUENCE_STEP_H_
