#include "gruve/open_inference/infer.h"

namespace gruve::open_inference {

absl::Status CheckStreams(const ServedModel& served) {
  if (served.model->streamer() != nullptr) return absl::OkStatus();
  return Invalid("model ", Quoted(served.name),
                 " has no sequences, since it does not stream: ", served.model->timing().obstacle);
}

void StepSequence(const Repository& /*models*/, std::shared_ptr<Exchange> exchange,
                  Worker& /*worker*/) {
  exchange->Fail(Unsupported("parameter \"sequence_id\" is not supported"));
}

}  // namespace gruve::open_inference
