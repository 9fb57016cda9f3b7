#include "gruve/api/open_inference/tensors.h"

#include <algorithm>
#include <array>
#include <utility>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::open_inference {
namespace {

struct WireType {
  DataType type;
  const char* name;
  inference::DataType in_config;
};

// A model's inputs and outputs have no other types. The last two are for audio.
constexpr std::array<WireType, 6> kWireTypes = {{
    {DataType::kFloat32, "FP32", inference::TYPE_FP32},
    {DataType::kInt64, "INT64", inference::TYPE_INT64},
    {DataType::kInt32, "INT32", inference::TYPE_INT32},
    {DataType::kBool, "BOOL", inference::TYPE_BOOL},
    {DataType::kInt16, "INT16", inference::TYPE_INT16},
    {DataType::kUint8, "UINT8", inference::TYPE_UINT8},
}};

WireType WireTypeOf(DataType type) {
  const auto* found = std::ranges::find(kWireTypes, type, &WireType::type);
  return found != kWireTypes.end() ? *found : WireType{type, "", inference::TYPE_INVALID};
}

// The protocol holds narrow integers in fields of 32 bits.
template <typename Narrow>
absl::StatusOr<Tensor> Narrowed(const absl::StatusOr<Tensor>& wide, DataType type) {
  GRUVE_RETURN_IF_ERROR(wide.status());
  GRUVE_ASSIGN_OR_RETURN(const Tensor values, CopyOf(*wide, DataType::kInt64));
  for (const int64_t value : values.values<int64_t>()) {
    if (!std::in_range<Narrow>(value)) {
      return Invalid("it holds ", value, ", which does not fit ", DatatypeName(type));
    }
  }
  return CopyOf(values, type);
}

int64_t CountElements(const inference::InferTensorContents& contents) {
  return int64_t{contents.bool_contents_size()} + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

absl::StatusOr<Tensor> BorrowTyped(DataType type, const Shape& shape,
                                   const inference::InferTensorContents& contents) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  const auto borrow = [&](const char* name, const auto& field,
                          DataType held) -> absl::StatusOr<Tensor> {
    if (field.size() != CountElements(contents)) {
      return Invalid("it is ", DatatypeName(type), ", but has contents other than ", name);
    }
    if (field.size() != dims.element_count()) {
      return Invalid("it has ", field.size(), " elements in ", name, ", expected ",
                     dims.element_count(), " for shape ", ShapeToString(shape));
    }
    // An empty field's data is null, which must not be passed even to a copy of zero bytes.
    if (field.empty()) return Tensor::Borrow(held, dims, &contents);
    return Tensor::Borrow(held, dims, field.data());
  };
  if (type == DataType::kFloat32) return borrow("fp32_contents", contents.fp32_contents(), type);
  if (type == DataType::kInt64) return borrow("int64_contents", contents.int64_contents(), type);
  if (type == DataType::kInt32) return borrow("int_contents", contents.int_contents(), type);
  if (type == DataType::kInt16) {
    return Narrowed<int16_t>(borrow("int_contents", contents.int_contents(), DataType::kInt32),
                             type);
  }
  if (type == DataType::kUint8) {
    return Narrowed<uint8_t>(borrow("uint_contents", contents.uint_contents(), DataType::kUint32),
                             type);
  }
  return borrow("bool_contents", contents.bool_contents(), type);
}

absl::StatusOr<Tensor> BorrowRaw(DataType type, const Shape& shape, const std::string& bytes) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, DimsOfBytes(type, shape, bytes.size()));
  if (type != DataType::kBool) return Tensor::Borrow(type, dims, bytes.data());
  // To Triton any byte but 0 is true, and perf_analyzer sends random ones.
  GRUVE_ASSIGN_OR_RETURN(Tensor truths, Tensor::Allocate(type, shape));
  std::ranges::transform(bytes, truths.data<uint8_t>(), [](char byte) { return byte != 0; });
  return truths;
}

absl::StatusOr<Tensor> BorrowInput(const inference::ModelInferRequest& request, int index) {
  const auto& input = request.inputs(index);
  GRUVE_ASSIGN_OR_RETURN(const DataType type, ParseDatatype(input.datatype()));
  const Shape shape(input.shape().begin(), input.shape().end());
  if (request.raw_input_contents().empty()) return BorrowTyped(type, shape, input.contents());
  if (input.has_contents() && CountElements(input.contents()) > 0) {
    return Invalid("it has contents, and the request has raw_input_contents too; expected one");
  }
  return BorrowRaw(type, shape, request.raw_input_contents(index));
}

}  // namespace

absl::StatusOr<DataType> ParseDatatype(const std::string& name) {
  for (const WireType& each : kWireTypes) {
    if (name == each.name) return each.type;
  }
  return Invalid("its datatype is ", Quoted(name),
                 ", expected FP32, INT64, INT32 or BOOL, or for audio INT16 or UINT8");
}

const char* DatatypeName(DataType type) { return WireTypeOf(type).name; }

inference::DataType ConfigDatatype(DataType type) { return WireTypeOf(type).in_config; }

absl::StatusOr<NamedTensors> BorrowInputs(const inference::ModelInferRequest& request) {
  const int raw_count = request.raw_input_contents_size();
  if (raw_count != 0 && raw_count != request.inputs_size()) {
    return Invalid("the request has ", request.inputs_size(), " inputs and ", raw_count,
                   " raw_input_contents, expected one for each");
  }
  NamedTensors tensors;
  tensors.reserve(request.inputs_size());
  for (int index = 0; index < request.inputs_size(); ++index) {
    const std::string& name = request.inputs(index).name();
    absl::StatusOr<Tensor> tensor = BorrowInput(request, index);
    if (!tensor.ok()) return Within("input " + Quoted(name), tensor.status());
    tensors.push_back({name, *std::move(tensor)});
  }
  return tensors;
}

}  // namespace gruve::open_inference
