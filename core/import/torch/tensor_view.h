// Recognises the calls with which PyTorch pickles a tensor. A tensor is a strided view of a
// storage, whose bytes lie outside the pickle.

#ifndef GRUVE_IMPORT_TORCH_TENSOR_VIEW_H_
#define GRUVE_IMPORT_TORCH_TENSOR_VIEW_H_

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "gruve/import/torch/pickle.h"
#include "gruve/tensor/data_type.h"
#include "gruve/tensor/dims.h"

namespace gruve {

struct TorchStorageType {
  // Such as "FloatStorage".
  std::string_view name;
  int element_bytes = 0;
  // This is empty if gruve has no such type.
  std::optional<DataType> data_type;
};

struct TorchStorage {
  // Names the storage's bytes in the file. It points into the pickle.
  std::string_view key;
  const TorchStorageType* type = nullptr;
  int64_t element_count = 0;

  int64_t byte_count() const { return element_count * type->element_bytes; }
  friend bool operator==(const TorchStorage&, const TorchStorage&) = default;
};

// Its storage has a data_type, and holds all of its elements.
struct TorchTensorView {
  TorchStorage storage;
  int64_t offset = 0;
  Dims dims;
};

// Whether `value` is a persistent id that refers to a storage.
bool IsTorchStorage(const PickleValue& value);
// Ignores the storage's device, since the bytes are the same on all of them.
absl::StatusOr<TorchStorage> ReadTorchStorage(const PickleValue& value);

// Whether `value` is a tensor of any kind, even one that ReadTorchTensorView refuses.
bool IsTorchTensor(const PickleValue& value);
// Reads a dense tensor or Parameter. Refuses sparse, quantized and other kinds by name.
absl::StatusOr<TorchTensorView> ReadTorchTensorView(const PickleValue& value);

}  // namespace gruve

#endif  // GRUVE_IMPORT_TORCH_TENSOR_VIEW_H_
