#include "gruve/proto/convert.h"

#include <algorithm>
#include <utility>

#include "gruve/base/out_of_memory.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::pair<DataType, v1::DataType> kWireTypes[] = {
    {DataType::kFloat32, v1::DATA_TYPE_FLOAT32},   {DataType::kInt64, v1::DATA_TYPE_INT64},
    {DataType::kInt32, v1::DATA_TYPE_INT32},       {DataType::kBool, v1::DATA_TYPE_BOOL},
    {DataType::kFloat64, v1::DATA_TYPE_FLOAT64},   {DataType::kFloat16, v1::DATA_TYPE_FLOAT16},
    {DataType::kBFloat16, v1::DATA_TYPE_BFLOAT16}, {DataType::kInt16, v1::DATA_TYPE_INT16},
    {DataType::kUint8, v1::DATA_TYPE_UINT8},
};

absl::StatusOr<Tensor> BorrowTensor(const v1::Tensor& message) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromProto(message.type()));
  GRUVE_ASSIGN_OR_RETURN(Dims dims, DimsFromProto(message.dims()));
  const std::string& data = message.data();
  GRUVE_RETURN_IF_ERROR(DimsOfBytes(type, dims.Sizes(), data.size()).status());
  if (type == DataType::kBool && std::ranges::any_of(data, [](char c) { return (c & ~1) != 0; })) {
    return Invalid("a bool element is neither 0 nor 1");
  }
  return Tensor::Borrow(type, dims, data.data());
}

}  // namespace

v1::DataType TypeToProto(DataType type) {
  for (const auto& [ours, wire] : kWireTypes) {
    if (ours == type) return wire;
  }
  return v1::DATA_TYPE_UNSPECIFIED;
}

absl::StatusOr<DataType> TypeFromProto(v1::DataType type) {
  for (const auto& [ours, wire] : kWireTypes) {
    if (wire == type) return ours;
  }
  if (type == v1::DATA_TYPE_UNSPECIFIED) return Invalid("its type is not set");
  return Invalid("its type ", static_cast<int>(type), " is unknown");
}

void DimsToProto(const Dims& dims, DimsMessage& message) {
  message.Clear();
  for (int axis = 0; axis < dims.rank(); ++axis) message.Add(dims.size(axis));
}

absl::StatusOr<Dims> DimsFromProto(const DimsMessage& message) {
  return Dims::Packed(Shape(message.begin(), message.end()));
}

absl::StatusOr<Tensor> AllocateInProto(std::string_view name, DataType type, const Shape& sizes,
                                       v1::Tensor& message) {
  if (TypeToProto(type) == v1::DATA_TYPE_UNSPECIFIED) {
    return Invalid("tensor ", Quoted(name), " has type ", TypeName(type), ", which cannot be sent");
  }
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(sizes));
  const int64_t bytes = dims.element_count() * ElementBytes(type);
  if (bytes > kMaxMessageBytes) {
    return TooLarge("tensor ", Quoted(name), " takes ", bytes, " bytes, above the limit of ",
                    kMaxMessageBytes, " for a message");
  }
  message.set_name(name.data(), name.size());
  message.set_type(TypeToProto(type));
  DimsToProto(dims, *message.mutable_dims());
  GRUVE_RETURN_IF_ERROR(RefuseIfOutOfMemory([&] { message.mutable_data()->assign(bytes, '\0'); }));
  return Tensor::Borrow(type, dims, message.data().data());
}

absl::Status TensorsToProto(std::span<const NamedTensor> tensors, TensorMessages& messages) {
  for (const auto& [name, tensor] : tensors) {
    if (!tensor.IsDefined()) return Invalid("tensor ", Quoted(name), " is undefined");
    GRUVE_ASSIGN_OR_RETURN(const Tensor data,
                           AllocateInProto(name, tensor.type(), tensor.shape(), *messages.Add()));
    GRUVE_RETURN_IF_ERROR(Copy(tensor, data));
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> BorrowTensors(const TensorMessages& messages) {
  NamedTensors tensors;
  for (const v1::Tensor& message : messages) {
    absl::StatusOr<Tensor> tensor = BorrowTensor(message);
    if (!tensor.ok()) return Within("tensor " + Quoted(message.name()), tensor.status());
    tensors.push_back({message.name(), *std::move(tensor)});
  }
  return tensors;
}

absl::StatusOr<NamedTensors> TensorsFromProto(const TensorMessages& messages) {
  GRUVE_ASSIGN_OR_RETURN(NamedTensors tensors, BorrowTensors(messages));
  for (NamedTensor& named : tensors) {
    GRUVE_ASSIGN_OR_RETURN(named.tensor, CopyOf(named.tensor));
  }
  return tensors;
}

absl::Status StatusFromProto(int code, std::string_view message) {
  const bool known = code > 0 && code <= static_cast<int>(absl::StatusCode::kUnauthenticated);
  return {known ? static_cast<absl::StatusCode>(code) : absl::StatusCode::kUnknown, Piece(message)};
}

absl::Status StatusFromProto(const v1::Error& error) {
  return WithReason(error.reason(), StatusFromProto(error.code(), error.message()));
}

absl::Status StatusFromProto(const v1::RowError& error) {
  return WithReason(error.reason(), StatusFromProto(error.code(), error.message()));
}

}  // namespace gruve
