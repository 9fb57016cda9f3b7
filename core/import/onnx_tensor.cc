#include "gruve/import/onnx_tensor.h"

#include <algorithm>
#include <cstring>
#include <fstream>

#include "absl/strings/numbers.h"
#include "gruve/graph/ops/onnx_type.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"
#include "onnx/onnx_pb.h"

namespace gruve {
namespace {

// A narrow type is stored in the low bytes of a wider one.
template <typename List>
absl::StatusOr<Tensor> TensorFromList(const List& list, DataType type, const Shape& shape) {
  const size_t bytes = ElementBytes(type);
  GRUVE_RETURN_IF_ERROR(DimsOfBytes(type, shape, list.size() * bytes).status());
  GRUVE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type, shape));
  for (int index = 0; index < list.size(); ++index) {
    std::memcpy(tensor.data() + index * bytes, &list.Get(index), bytes);
  }
  return tensor;
}

// Returns ZeroTailStart for a file of `size` bytes. A failed read counts as zeros.
uint64_t ZeroTailStartOfFile(const std::filesystem::path& file, uint64_t size) {
  constexpr uint64_t kReadBytes = 1 << 16;
  std::ifstream stream(file, std::ios::binary);
  // The search can stop here, since no tensor is longer than the limit on data files.
  const uint64_t lowest = size - std::min(size, DataFolder::kMaxBytes);
  for (uint64_t end = size; end > lowest;) {
    std::string block(std::min(end, kReadBytes), '\0');
    end -= block.size();
    stream.seekg(static_cast<std::streamoff>(end)).read(block.data(), std::ssize(block));
    if (const size_t start = ZeroTailStart(block); start > 0) return end + start;
  }
  return 0;
}

bool IsWithinFolder(const std::filesystem::path& path, const std::filesystem::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

// Returns the real path of a data file. Links are followed first, so that none leads out of the
// model's folder, other than to a file beside the model's own in a cache.
absl::StatusOr<std::filesystem::path> FindDataFile(const std::string& location,
                                                   DataFolder& folder) {
  std::error_code error;
  const std::filesystem::path root = std::filesystem::canonical(folder.path, error);
  const std::filesystem::path given = root / location;
  std::filesystem::path file = std::filesystem::weakly_canonical(given, error);
  const bool is_inside = IsWithinFolder(file, root);
  const bool is_blob_link =
      !is_inside && !folder.blobs.empty() && file.parent_path() == folder.blobs &&
      IsWithinFolder(std::filesystem::canonical(given.parent_path(), error), root);
  if (!is_inside && !is_blob_link) {
    return Invalid("its data file ", Quoted(location), " is outside the model's folder");
  }
  // Files with equal contents share a blob, but a copy of the model needs each of their names.
  const bool is_new = is_blob_link ? folder.blob_links.insert(given.lexically_normal()).second
                                   : folder.bytes_read.try_emplace(file).second;
  if (folder.named != nullptr && is_new) folder.named->push_back(folder.path / location);
  return file;
}

// Also records in `stored` where the tensor lies in the data file.
absl::StatusOr<Tensor> TensorFromDataFile(const onnx::TensorProto& proto, DataType type,
                                          const Shape& shape, DataFolder& folder,
                                          StoredTensor& stored) {
  GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
  std::string location;
  uint64_t offset = 0;
  uint64_t length = dims.element_count() * ElementBytes(type);
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if ((entry.key() == "offset" && !absl::SimpleAtoi(entry.value(), &offset)) ||
        (entry.key() == "length" && !absl::SimpleAtoi(entry.value(), &length))) {
      return Invalid("its ", entry.key(), " is ", Quoted(entry.value()), ", expected a number");
    }
  }
  GRUVE_RETURN_IF_ERROR(DimsOfBytes(type, shape, length).status());

  GRUVE_ASSIGN_OR_RETURN(const std::filesystem::path file, FindDataFile(location, folder));
  std::error_code error;
  // The path must exist as it is written. Otherwise `file` may still be a link, since
  // weakly_canonical reduces "missing/../link" to "link" without following it.
  const uintmax_t size = std::filesystem::file_size(folder.path / location, error);
  if (error) return Invalid("cannot read its data file ", Quoted(location), ": ", error.message());
  if (offset > size || length > size - offset) {
    return Invalid("its data file ", Quoted(location), " is truncated: it has ", size,
                   " bytes, expected ", length, " from byte ", offset);
  }
  if (length > folder.bytes_left) {
    return TooLarge("with it, the tensors in data files take more than the limit of ",
                    DataFolder::kMaxBytes, " bytes");
  }
  folder.bytes_left -= length;
  // Tied weights may share bytes, but a small file must not grow without bound.
  constexpr uint64_t kMaxReads = 16;
  if ((folder.bytes_read[file] += length) / kMaxReads > size) {
    return TooLarge("the tensors in its data file ", Quoted(location), " take over ", kMaxReads,
                    " times the file's size");
  }
  if (!folder.zero_tail_starts.contains(file)) {
    folder.zero_tail_starts[file] = ZeroTailStartOfFile(file, size);
  }
  stored.offset = offset;
  stored.is_before_zero_tail = offset + length >= folder.zero_tail_starts[file];
  GRUVE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::Allocate(type, shape));
  std::ifstream stream(file, std::ios::binary);
  if (!stream.seekg(static_cast<std::streamoff>(offset))
           .read(tensor.data<char>(), tensor.byte_count())) {
    return Invalid("cannot read its data file ", Quoted(location));
  }
  return tensor;
}

absl::StatusOr<Tensor> TensorFromFields(const onnx::TensorProto& proto, DataFolder& folder,
                                        StoredTensor& stored) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromOnnx(proto.data_type()));
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    return TensorFromDataFile(proto, type, shape, folder, stored);
  }
  if (proto.has_raw_data()) return Tensor::FromBytes(type, shape, proto.raw_data());
  switch (type) {
    case DataType::kFloat32:
      return TensorFromList(proto.float_data(), type, shape);
    case DataType::kFloat64:
      return TensorFromList(proto.double_data(), type, shape);
    case DataType::kInt64:
      return TensorFromList(proto.int64_data(), type, shape);
    case DataType::kUint32:
    case DataType::kUint64:
      return TensorFromList(proto.uint64_data(), type, shape);
    default:
      return TensorFromList(proto.int32_data(), type, shape);
  }
}

}  // namespace

std::filesystem::path BlobFolderOf(const std::filesystem::path& model_file) {
  std::error_code error;
  const std::filesystem::path folder = std::filesystem::canonical(model_file, error).parent_path();
  return folder.filename() == "blobs" ? folder : std::filesystem::path();
}

absl::StatusOr<DataType> ComputedTypeFromOnnx(int64_t number) {
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeFromOnnx(number));
  return type == DataType::kFloat16 || type == DataType::kBFloat16 ? DataType::kFloat32 : type;
}

absl::StatusOr<Tensor> TensorFromOnnx(const onnx::TensorProto& proto, DataFolder& folder) {
  StoredTensor stored = {.name = proto.name(), .is_weight = folder.weights.contains(proto.name())};
  absl::StatusOr<Tensor> tensor = TensorFromFields(proto, folder, stored);
  if (!tensor.ok()) return Within("tensor " + Quoted(proto.name()), tensor.status());
  if (tensor->type() == DataType::kBool) {
    for (uint8_t& value : tensor->values<uint8_t>()) value = value != 0 ? 1 : 0;
  }
  const bool is_quantized_weight =
      stored.is_weight && (tensor->type() == DataType::kInt8 || tensor->type() == DataType::kUint8);
  if (!IsFloating(tensor->type()) && !(is_quantized_weight && stored.offset)) return tensor;
  stored.shape = tensor->shape();
  stored.bytes = tensor->bytes();
  const absl::Status written = folder.check.Check(stored);
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location")
      GRUVE_RETURN_IF_ERROR(Within("data file " + Quoted(entry.value()), written));
  }
  GRUVE_RETURN_IF_ERROR(written);
  GRUVE_ASSIGN_OR_RETURN(const DataType type, ComputedTypeFromOnnx(proto.data_type()));
  return Packed(*tensor, type);
}

}  // namespace gruve
