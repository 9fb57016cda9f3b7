// Converts to and from the numbers of ONNX's TensorProto.DataType, by which Cast names a type.

#ifndef GRUVE_GRAPH_OPS_ONNX_TYPE_H_
#define GRUVE_GRAPH_OPS_ONNX_TYPE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/tensor/data_type.h"

namespace gruve {

absl::StatusOr<DataType> TypeFromOnnx(int64_t number);
int64_t TypeToOnnx(DataType type);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_ONNX_TYPE_H_
