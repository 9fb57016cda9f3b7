// Reads the tensors of an ONNX file, from the file itself or from the data files that it names.

#ifndef GRUVE_IMPORT_ONNX_TENSOR_H_
#define GRUVE_IMPORT_ONNX_TENSOR_H_

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/import/unwritten.h"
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
  // For each data file, where the zeros at its end started before any tensor was read from it.
  std::map<std::filesystem::path, uint64_t> zero_tail_starts;
  // Gets each file inside it that is named, with its links unresolved, unless it is null.
  std::vector<std::filesystem::path>* named = nullptr;
  // Is given every tensor of floats, wherever its data is. `weights` is from FindOnnxWeights.
  UnwrittenCheck check;
  std::set<std::string> weights;
};

// Data that the tensor keeps in another file is read only from inside `folder`.
absl::StatusOr<Tensor> TensorFromOnnx(const onnx::TensorProto& proto, DataFolder& folder);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_TENSOR_H_
