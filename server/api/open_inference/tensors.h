// Tensors as the Open Inference Protocol writes them.

#ifndef GRUVE_API_OPEN_INFERENCE_TENSORS_H_
#define GRUVE_API_OPEN_INFERENCE_TENSORS_H_

#include "gruve/tensor/tensor.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

// Returns a name such as "FP32".
const char* DatatypeName(DataType type);
absl::StatusOr<DataType> ParseDatatype(const std::string& name);
inference::DataType ConfigDatatype(DataType type);

// Returns the request's inputs, raw or typed. They point into the request.
absl::StatusOr<NamedTensors> BorrowInputs(const inference::ModelInferRequest& request);

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_TENSORS_H_
