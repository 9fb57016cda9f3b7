// The two ways to run a request that has been read. Each ends its call.

#ifndef GRUVE_OPEN_INFERENCE_INFER_H_
#define GRUVE_OPEN_INFERENCE_INFER_H_

#include <memory>

#include "gruve/open_inference/exchange.h"
#include "gruve/repository/repository.h"
#include "gruve/session/scheduler.h"

namespace gruve::open_inference {

void InferWhole(const Repository& models, const std::shared_ptr<Exchange>& exchange,
                Worker& worker);

// Takes its place in its session's line before it returns.
void StepSequence(const Repository& models, std::shared_ptr<Exchange> exchange, Worker& worker);

// An error unless the model can have sequences.
absl::Status CheckStreams(const ServedModel& served);

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_INFER_H_
