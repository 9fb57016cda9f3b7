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
  // Checks every tensor of floats, and each quantised weight in a data file. `weights` names the
  // tensors that are weights.
  PartialCopyCheck check;
  std::set<std::string> weights;
  // If this is not empty, a data file in the model's folder may be a link to a file in this one.
  std::filesystem::path blobs;
  // The links into `blobs` that have been read.
  std::set<std::filesystem::path> blob_links;
};

// A Hugging Face cache keeps the files of a repository in a folder named "blobs", and a snapshot
// has only links to them. Returns that folder if `model_file` leads into one, or an empty path.
std::filesystem::path BlobFolderOf(const std::filesystem::path& model_file);

// Returns the type in which values of an ONNX element type are held. Those of half precision are
// widened to float32.
absl::StatusOr<DataType> ComputedTypeFromOnnx(int64_t number);

// Converts a tensor to its computed type. External data is read only from files inside `folder`.
absl::StatusOr<Tensor> TensorFromOnnx(const onnx::TensorProto& proto, DataFolder& folder);

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_TENSOR_H_
