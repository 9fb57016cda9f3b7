// What a request says in its model name and its parameters.

#ifndef GRUVE_API_OPEN_INFERENCE_PARAMETERS_H_
#define GRUVE_API_OPEN_INFERENCE_PARAMETERS_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

// A model as a request names it. It points into the request.
//
// "NAME/sequence" is NAME, described as a Triton sequence model with implicit state. Triton's tools
// take a name to be either stateless or stateful, but a streaming model is both. No real model's
// name has a "/".
struct ModelName {
  static absl::StatusOr<ModelName> Parse(std::string_view name, std::string_view version);

  // The name without that suffix.
  std::string_view model;
  bool as_sequence = false;
  // If this is empty, the highest version that is served is meant.
  std::optional<int64_t> version;
};

// A request's place in a sequence.
struct SequenceParameters {
  // The id of its session, with a number written in decimal. Empty if it is in no sequence.
  std::string id;
  bool start = false;
  bool end = false;
  // gruve's own parameter "sequence_position": how many frames the sequence has taken before this.
  std::optional<uint64_t> position;
};

// Reads the parameters of a request and of its tensors. Unknown ones are refused, since a misspelt
// `sequence_id` would otherwise give wrong answers silently.
absl::StatusOr<SequenceParameters> ReadParameters(const inference::ModelInferRequest& request);

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_PARAMETERS_H_
