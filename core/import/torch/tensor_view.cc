#include "gruve/import/torch/tensor_view.h"

#include <algorithm>
#include <string>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// The types that gruve lacks are listed so that their bytes can be skipped.
constexpr TorchStorageType kTorchStorageTypes[] = {
    {"FloatStorage", 4, DataType::kFloat32},
    {"DoubleStorage", 8, DataType::kFloat64},
    {"HalfStorage", 2, DataType::kFloat16},
    {"BFloat16Storage", 2, DataType::kBFloat16},
    {"LongStorage", 8, DataType::kInt64},
    {"IntStorage", 4, DataType::kInt32},
    {"ShortStorage", 2, DataType::kInt16},
    {"CharStorage", 1, DataType::kInt8},
    {"ByteStorage", 1, DataType::kUint8},
    {"BoolStorage", 1, DataType::kBool},
    {"ComplexFloatStorage", 8},
    {"ComplexDoubleStorage", 16},
    {"QInt8Storage", 1},
    {"QUInt8Storage", 1},
    {"QInt32Storage", 4},
    {"UntypedStorage", 1},
};

constexpr std::string_view kParameterClass = "torch.nn.parameter.Parameter";
// Its arguments are another function that makes the tensor, a class, and that function's arguments.
constexpr std::string_view kRebuildWithClass = "torch._tensor._rebuild_from_type_v2";

// The first argument of each of these is a tensor, whose values the result has too.
constexpr std::string_view kTensorWrappers[] = {
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_parameter_with_state",
    "torch._utils._rebuild_device_tensor_from_cpu_tensor",
    kParameterClass,
};

bool IsTorchCount(const PickleValue* value) {
  return value->kind == PickleValue::Kind::kInteger && value->integer >= 0 &&
         value->integer <= Dims::kMaxElements;
}

absl::StatusOr<Shape> ReadTorchCounts(const PickleValue& list, const char* what) {
  if (list.kind != PickleValue::Kind::kSequence || list.items.size() > Dims::kMaxRank ||
      !std::ranges::all_of(list.items, IsTorchCount)) {
    return Invalid("its ", what, " are not a list of at most ", Dims::kMaxRank, " counts");
  }
  Shape counts;
  for (const PickleValue* item : list.items) counts.push_back(item->integer);
  return counts;
}

// `arguments` are the storage, the offset, the sizes and the strides. In newer files, they go on
// with requires_grad, the hooks, and flags that change the values.
absl::StatusOr<TorchTensorView> ViewOfRebuildArguments(PickleValue::List arguments) {
  constexpr size_t kFlags = 6;
  if (arguments.size() < 4 || !IsTorchCount(arguments[1])) {
    return Invalid("it lacks a storage, an offset, sizes or strides");
  }
  if (arguments.size() > kFlags && !arguments[kFlags]->items.empty()) {
    return Unsupported("it is a negated or conjugated view; save a clone() of it");
  }
  TorchTensorView view;
  GRUVE_ASSIGN_OR_RETURN(view.storage, ReadTorchStorage(*arguments[0]));
  if (!view.storage.type->data_type) {
    return Unsupported("it has a ", Piece(view.storage.type->name), ", expected floats");
  }
  GRUVE_ASSIGN_OR_RETURN(const Shape sizes, ReadTorchCounts(*arguments[2], "sizes"));
  GRUVE_ASSIGN_OR_RETURN(const Shape strides, ReadTorchCounts(*arguments[3], "strides"));
  if (sizes.size() != strides.size()) return Invalid("its sizes and strides differ in number");
  GRUVE_ASSIGN_OR_RETURN(view.dims, Dims::Packed(sizes));
  if (view.dims.element_count() == 0) return view;

  view.offset = arguments[1]->integer;
  // The number of elements in the storage after the view's last one, or negative if it overruns.
  int64_t room = view.storage.element_count - 1 - view.offset;
  for (int axis = 0; axis < view.dims.rank() && room >= 0; ++axis) {
    const int64_t steps = sizes[axis] - 1;
    if (steps == 0) continue;
    room = strides[axis] > room / steps ? -1 : room - strides[axis] * steps;
    view.dims = view.dims.With(axis, sizes[axis], strides[axis]);
  }
  if (room >= 0) return view;
  return Invalid("its shape ", ShapeToString(sizes), ", strides ", ShapeToString(strides),
                 " and offset ", view.offset, " reach past the ", view.storage.element_count,
                 " values of its storage");
}

}  // namespace

bool IsTorchStorage(const PickleValue& value) {
  if (value.kind != PickleValue::Kind::kPersistentId) return false;
  const PickleValue& id = *value.items[0];
  return id.kind == PickleValue::Kind::kSequence && id.items.size() >= 5 &&
         id.items[0]->IsString("storage");
}

absl::StatusOr<TorchStorage> ReadTorchStorage(const PickleValue& value) {
  if (!IsTorchStorage(value)) return Invalid("it has no storage");
  // The fields are "storage", the class, the key, the device, the count and, in the older format,
  // the part of another storage that this one is.
  const PickleValue::List fields = value.items[0]->items;
  const PickleValue& key = *fields[2];
  if (key.kind != PickleValue::Kind::kString || key.text.size() > Pickle::kMaxNameBytes ||
      !IsTorchCount(fields[4])) {
    return Invalid("a storage lacks its key or its size");
  }
  if (fields.size() > 5 && !fields[5]->items.empty()) {
    return Unsupported("a storage is part of another, as PyTorch 0.3 and older could write; load ",
                       "the file with PyTorch and save it again");
  }
  // The class is in torch, torch.cuda or torch.storage.
  const std::string name = fields[1]->GlobalName();
  const auto* type = std::ranges::find(kTorchStorageTypes, name.substr(name.rfind('.') + 1),
                                       &TorchStorageType::name);
  if (!name.starts_with("torch.") || type == std::end(kTorchStorageTypes)) {
    return Unsupported("storage type ", Quoted(name), " is unsupported");
  }
  return TorchStorage{key.text, type, fields[4]->integer};
}

bool IsTorchTensor(const PickleValue& value) {
  if (value.kind != PickleValue::Kind::kCall) return false;
  const std::string name = value.callee().GlobalName();
  return name.starts_with("torch._utils._rebuild_") || name == kRebuildWithClass ||
         name == kParameterClass;
}

absl::StatusOr<TorchTensorView> ReadTorchTensorView(const PickleValue& value) {
  // The wrappers of a damaged file may form a cycle.
  constexpr int kMaxWrappers = 4;
  const PickleValue* tensor = &value;
  for (int wrappers = 0; wrappers <= kMaxWrappers && tensor->is_object(); ++wrappers) {
    std::string name = tensor->callee().GlobalName();
    PickleValue::List arguments = tensor->arguments();
    if (name == kRebuildWithClass && arguments.size() >= 3) {
      // A subclass may compute differently, so it is refused under its own name.
      name = arguments[1]->GlobalName();
      if (name == "torch.Tensor" || name == kParameterClass) name = arguments[0]->GlobalName();
      arguments = arguments[2]->items;
    }
    if (name == "torch._utils._rebuild_tensor_v2" || name == "torch._utils._rebuild_tensor") {
      return ViewOfRebuildArguments(arguments);
    }
    if (std::ranges::count(kTensorWrappers, name) == 0 || arguments.empty()) {
      return Unsupported("it is made by ", Quoted(name),
                         ", expected a dense tensor of float32, float64, float16 or bfloat16");
    }
    tensor = arguments[0];
  }
  return Invalid("it is not a tensor");
}

}  // namespace gruve
