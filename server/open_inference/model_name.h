#ifndef GRUVE_OPEN_INFERENCE_MODEL_NAME_H_
#define GRUVE_OPEN_INFERENCE_MODEL_NAME_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

namespace gruve::open_inference {

// A model as a request names it. It borrows the request's text.
//
// "NAME/sequence" is NAME described as a Triton sequence model with implicit state. Tools take one
// name to be either stateless or stateful, and a streaming model is both. No file's name has a "/".
struct ModelName {
  static absl::StatusOr<ModelName> Parse(std::string_view name, std::string_view version);

  // Without the suffix.
  std::string_view model;
  bool as_sequence = false;
  // Empty for the highest that is served.
  std::optional<int64_t> version;
};

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_MODEL_NAME_H_
