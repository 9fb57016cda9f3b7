#ifndef GRUVE_OPEN_INFERENCE_PARAMETERS_H_
#define GRUVE_OPEN_INFERENCE_PARAMETERS_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

// A request's place in a sequence.
struct SequenceMarks {
  // The id of its session: a number is written in decimal. Empty if it is in no sequence.
  std::string id;
  bool start = false;
  bool end = false;
  // gruve's own parameter "sequence_position": how many frames the sequence has taken before this.
  std::optional<uint64_t> position;
};

// Reads the parameters of a request and of its tensors. One that is not known to be harmless is
// refused, since a misspelt `sequence_id` would otherwise give wrong answers without a word.
absl::StatusOr<SequenceMarks> ReadParameters(const inference::ModelInferRequest& request);

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_PARAMETERS_H_
