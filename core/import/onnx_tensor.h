#ifndef GRUVE_IMPORT_ONNX_TENSOR_H_
#define GRUVE_IMPORT_ONNX_TENSOR_H_

#include <filesystem>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace onnx {
class TensorProto;
}  // namespace onnx

namespace gruve {

// Where one model's tensors may keep their data. Nothing is read if `path` is empty.
struct DataFolder {
  // For all tensors together.
  static constexpr uint64_t kMaxBytes = uint64_t{1} << 31;

  std::filesystem::path path;
  uint64_t bytes_left = kMaxBytes;
  std::map<std::filesystem::path, uint64_t> bytes_read;
  // Gets each file inside it that is named, with its links unresolved, unless it is null.
  std::vector<std::filesystem::path>* named = nullptr;
};

// Data that the tensor keeps in another file is read only from inside `folder`.
absl::StatusOr<Tensor> TensorFromOnnx(const onnx::TensorProto& proto, DataFolder& folder);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_TENSOR_H_
