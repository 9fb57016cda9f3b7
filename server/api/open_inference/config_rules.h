// What a model's config.pbtxt asks of each request. For a model without one, these add nothing.

#ifndef GRUVE_API_OPEN_INFERENCE_CONFIG_RULES_H_
#define GRUVE_API_OPEN_INFERENCE_CONFIG_RULES_H_

#include <string>

#include "gruve/api/open_inference/infer_call.h"
#include "gruve/repository/triton_settings.h"

namespace gruve::open_inference {

// Returns an error if the request names an output that the model lacks, or does not list.
absl::Status CheckRequestedOutputs(const ServedModel& served, const InferCall& infer);

// Returns whether the response should have `output`. If neither the request nor config.pbtxt lists
// any outputs, the answer is `by_default`.
bool WantsOutput(const ServedModel& served, const InferCall& infer, const std::string& output,
                 bool by_default);

absl::Status CheckSendsNoControl(const ServedModel& served, const NamedTensors& inputs);

// Appends the control inputs that depend on the request: its end flag and its sequence's id. Like
// `inputs`, they have an outermost axis of one row.
absl::Status AddControlInputs(const ServedModel& served, const SequenceParameters& sequence,
                              NamedTensors& inputs);

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_CONFIG_RULES_H_
