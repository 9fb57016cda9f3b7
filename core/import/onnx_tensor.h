// Reads the tensors of an ONNX file, from the file itself or from the data files that it names.

#ifndef GRUVE_IMPORT_ONNX_TENSOR_H_
#define GRUVE_IMPORT_ONNX_TENSOR_H_

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/import/partial_copy.h"
#include "gruve/tensor/tensor.h"

namespace onnx {
class TensorProto;
}  // namespace onnx

namespace gruve {

// The folder of one model's data files, and what has been read from them so far. If `path` is
// empty, no file is read.
struct DataFolder {
  // The limit on all the tensors in data files together.
  static constexpr uint64_t kMaxBytes = uint64_t{1} << 31;

  std::filesystem::path path;
  uint64_t bytes_left = kMaxBytes;
  std::map<std::filesystem::path, uint64_t> bytes_read;
  // For each data file, the offset of its trailing zeros, found before any tensor is read from it.
  std::map<std::filesystem::path, uint64_t> zero_tail_starts;
  // If this is not null, it receives the path of each data file, with its links unresolved.
  std::vector<std::filesystem::path>* named = nullptr;
  // Checks every tensor of floats, wherever its data is. `weights` names those that are weights.
  PartialCopyCheck check;
  std::set<std::string> weights;
};

// Converts a tensor. External data is read only from files inside `folder`.
absl::StatusOr<Tensor> TensorFromOnnx(const onnx::TensorProto& proto, DataFolder& folder);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_TENSOR_H_
