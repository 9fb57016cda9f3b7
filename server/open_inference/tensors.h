// Tensors as the Open Inference Protocol writes them.

#ifndef GRUVE_OPEN_INFERENCE_TENSORS_H_
#define GRUVE_OPEN_INFERENCE_TENSORS_H_

#include "gruve/tensor/tensor.h"
#include "inference/inference.pb.h"

namespace gruve::open_inference {

// Such as "FP32".
const char* DatatypeName(DataType type);
inference::DataType ConfigDatatype(DataType type);

// The request's inputs, raw or typed, borrowed from it.
absl::StatusOr<NamedTensors> BorrowInputs(const inference::ModelInferRequest& request);

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_TENSORS_H_
