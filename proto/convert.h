// Converts tensors and errors to and from the messages of gruve.proto. These functions live here so
// that core does not depend on protobuf.

#ifndef GRUVE_PROTO_CONVERT_H_
#define GRUVE_PROTO_CONVERT_H_

#include <span>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

using TensorMessages = google::protobuf::RepeatedPtrField<v1::Tensor>;
using DimsMessage = google::protobuf::RepeatedField<int64_t>;

// The largest message that the server or the client accepts.
inline constexpr int kMaxMessageBytes = 256 << 20;

// Returns DATA_TYPE_UNSPECIFIED for a type that the protocol lacks.
v1::DataType TypeToProto(DataType type);
absl::StatusOr<DataType> TypeFromProto(v1::DataType type);

// A message holds sizes but no strides, since its data is always packed.
void DimsToProto(const Dims& dims, DimsMessage& message);
absl::StatusOr<Dims> DimsFromProto(const DimsMessage& message);

// Sizes `message` for a tensor, and returns a view of its zeroed data to write into.
absl::StatusOr<Tensor> AllocateInProto(std::string_view name, DataType type, const Shape& sizes,
                                       v1::Tensor& message);

// Appends a copy of each tensor to `messages`.
absl::Status TensorsToProto(std::span<const NamedTensor> tensors, TensorMessages& messages);

// Validates the messages and returns views of their data, which last while they are unchanged.
absl::StatusOr<NamedTensors> BorrowTensors(const TensorMessages& messages);
// Validates the messages and returns copies of their data.
absl::StatusOr<NamedTensors> TensorsFromProto(const TensorMessages& messages);

// Returns the status for a gRPC code and a message. It is never OK: a code of 0 becomes UNKNOWN.
absl::Status StatusFromProto(int code, std::string_view message);
// These also keep the error's reason, for ReasonOf in gruve/tensor/status.h.
absl::Status StatusFromProto(const v1::Error& error);
absl::Status StatusFromProto(const v1::RowError& error);

}  // namespace gruve

#endif  // GRUVE_PROTO_CONVERT_H_
