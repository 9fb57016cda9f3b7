// What a model's config.pbtxt asks of each request. For a model without one, these add nothing.

#ifndef GRUVE_OPEN_INFERENCE_CONFIGURED_H_
#define GRUVE_OPEN_INFERENCE_CONFIGURED_H_

#include <string>

#include "gruve/open_inference/exchange.h"
#include "gruve/repository/triton_settings.h"

namespace gruve::open_inference {

// Returns an error if the request names an output that the model lacks, or does not list.
absl::Status CheckRequestedOutputs(const ServedModel& served, const Exchange& exchange);

// Whether the response has `output`. If neither the request nor config.pbtxt lists any outputs,
// the answer is `is_usual`.
bool WantsOutput(const ServedModel& served, const Exchange& exchange, const std::string& output,
                 bool is_usual);

absl::Status CheckSendsNoControl(const ServedModel& served, const NamedTensors& inputs);

// Appends the control inputs that only a request can know: its end flag and its sequence's id. Like
// `inputs`, they have an outermost axis of one row.
absl::Status AddControlInputs(const ServedModel& served, const SequenceMarks& marks,
                              NamedTensors& inputs);

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_CONFIGURED_H_
