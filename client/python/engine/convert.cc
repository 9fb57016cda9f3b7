#include "gruve/python/convert.h"

#include <nanobind/stl/string.h>

#include <algorithm>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve::python {
namespace {

using Code = nb::dlpack::dtype_code;

// The types of the protocol, to which the Python package has converted each array.
constexpr std::pair<DataType, Code> kCodes[] = {
    {DataType::kFloat32, Code::Float}, {DataType::kInt64, Code::Int},
    {DataType::kInt32, Code::Int},     {DataType::kBool, Code::Bool},
    {DataType::kFloat64, Code::Float}, {DataType::kFloat16, Code::Float},
    {DataType::kInt16, Code::Int},     {DataType::kUint8, Code::UInt},
};

nb::dlpack::dtype DtypeOf(const std::pair<DataType, Code>& entry) {
  return {static_cast<uint8_t>(entry.second), static_cast<uint8_t>(8 * ElementBytes(entry.first)),
          /*lanes=*/1};
}

template <typename Array>
absl::StatusOr<Tensor> TensorOf(const Array& array) {
  const auto* entry = std::ranges::find(kCodes, array.dtype(), DtypeOf);
  if (entry == std::end(kCodes)) return Invalid("its type is none that a model takes");
  const DataType type = entry->first;
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  // An array over a byte buffer may start at any address.
  if (reinterpret_cast<uintptr_t>(array.data()) % ElementBytes(type) != 0) {
    return Tensor::FromBytes(type, shape, {static_cast<const char*>(array.data()), array.nbytes()});
  }
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  return Tensor::Borrow(type, dims, array.data());
}

}  // namespace

nb::object ErrorOf(const absl::Status& status) {
  const nb::bytes message(status.message().data(), status.message().size());
  return nb::module_::import_("gruve._errors")
      .attr("Error")(absl::StatusCodeToString(status.code()),
                     message.attr("decode")("utf-8", "replace"), ReasonOf(status));
}

void Raise(const absl::Status& status) {
  const nb::object error = ErrorOf(status);
  PyErr_SetObject(error.type().ptr(), error.ptr());
  nb::raise_python_error();
}

BorrowedArrays::BorrowedArrays(const nb::dict& arrays) {
  for (const auto [key, value] : arrays) {
    std::string name;
    if (!nb::try_cast(key, name)) Raise(Invalid("a name is ", nb::repr(key).c_str(), ", not text"));
    // nanobind itself copies any strides that are whole elements, but not a field of a record.
    const bool is_array =
        nb::try_cast(value, arrays_.emplace_back()) ||
        nb::try_cast(nb::module_::import_("numpy").attr("ascontiguousarray")(value),
                     arrays_.back());
    const absl::StatusOr<Tensor> tensor =
        is_array ? TensorOf(arrays_.back()) : Invalid("it is not an array of numbers");
    if (!tensor.ok()) Raise(Within("tensor " + Quoted(name), tensor.status()));
    tensors_.push_back({std::move(name), *tensor});
  }
}

nb::object ToArray(const Tensor& tensor) {
  const auto* entry = std::ranges::find(kCodes, tensor.type(), &std::pair<DataType, Code>::first);
  if (entry == std::end(kCodes)) Raise(Unsupported("an output has type ", TypeName(tensor.type())));
  auto* kept = new Tensor(ValueOrRaise(Packed(tensor, tensor.type())));
  const nb::capsule owner(kept, [](void* own) noexcept { delete static_cast<Tensor*>(own); });
  const Shape shape = kept->shape();
  const absl::InlinedVector<size_t, 8> sizes(shape.begin(), shape.end());
  return nb::ndarray<nb::numpy>(kept->data(), sizes.size(), sizes.data(), owner,
                                /*strides=*/nullptr, DtypeOf(*entry))
      .cast();
}

nb::dict ToArrays(const NamedTensors& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[nb::cast(name)] = ToArray(tensor);
  return arrays;
}

}  // namespace gruve::python
