// The format is an 8-byte length, a JSON header of that length, and then the tensors' bytes.

#include <algorithm>
#include <cstring>
#include <map>

#include "gruve/import/json.h"
#include "gruve/import/partial_copy.h"
#include "gruve/import/readers.h"
#include "gruve/import/state_dict.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

constexpr std::pair<std::string_view, DataType> kSafetensorsTypes[] = {
    {"F32", DataType::kFloat32}, {"F16", DataType::kFloat16}, {"BF16", DataType::kBFloat16},
    {"F64", DataType::kFloat64}, {"I64", DataType::kInt64},   {"I32", DataType::kInt32},
};

absl::StatusOr<Shape> SizesIn(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  const auto is_size = [](const Json& number) {
    return number.is_number_unsigned() && number.get<uint64_t>() <= Dims::kMaxElements;
  };
  if (list == entry.end() || !list->is_array() ||
      !std::all_of(list->begin(), list->end(), is_size)) {
    return Invalid("its \"", key, "\" is not a list of sizes");
  }
  Shape sizes;
  for (const Json& size : *list) sizes.push_back(size.get<int64_t>());
  return sizes;
}

// `claimed` maps the end of each tensor's bytes to their start.
absl::StatusOr<Tensor> ReadSafetensor(const Json& entry, std::string_view data,
                                      std::map<int64_t, int64_t>& claimed) {
  if (!entry.contains("dtype") || !entry["dtype"].is_string()) return Invalid("it has no dtype");
  const auto name = entry["dtype"].get<std::string>();
  const auto* type =
      std::ranges::find(kSafetensorsTypes, name, &std::pair<std::string_view, DataType>::first);
  if (type == std::end(kSafetensorsTypes))
    return Unsupported("dtype ", Quoted(name), " is unsupported");
  GRUVE_ASSIGN_OR_RETURN(const Shape shape, SizesIn(entry, "shape"));
  GRUVE_ASSIGN_OR_RETURN(const Shape range, SizesIn(entry, "data_offsets"));
  if (range.size() != 2 || range[0] > range[1] || range[1] > std::ssize(data)) {
    return Invalid("its bytes ", ShapeToString(range), " are not within the ", data.size(),
                   " that the file has; it may be truncated");
  }
  if (range[0] < range[1]) {
    const auto next = claimed.upper_bound(range[0]);
    if (next != claimed.end() && next->second < range[1]) {
      return Invalid("its bytes overlap another tensor's");
    }
    claimed.emplace(range[1], range[0]);
  }
  return Tensor::FromBytes(type->second, shape, data.substr(range[0], range[1] - range[0]));
}

// safetensors.torch.save_model stores a tied tensor under one of its names. The metadata maps each
// other name to that one. It may also hold any other text.
void AddTiedNames(const Json& header, NamedTensors& tensors) {
  const auto metadata = header.find("__metadata__");
  if (metadata == header.end() || !metadata->is_object()) return;
  std::map<std::string, Tensor> stored;
  for (const auto& [name, tensor] : tensors) stored[name] = tensor;
  for (const auto& [name, value] : metadata->items()) {
    if (!value.is_string() || stored.contains(name)) continue;
    const auto kept = stored.find(value.get<std::string>());
    if (kept != stored.end()) tensors.push_back({name, kept->second});
  }
}

}  // namespace

absl::StatusOr<Graph> ReadSafetensors(const ModelFile& file) {
  constexpr uint64_t kMaxHeaderBytes = 4 << 20;
  uint64_t header_bytes = 0;
  if (file.bytes.size() <= sizeof header_bytes || file.bytes[sizeof header_bytes] != '{') {
    return Invalid("not a safetensors file, or a truncated one");
  }
  std::memcpy(&header_bytes, file.bytes.data(), sizeof header_bytes);
  const std::string_view rest = file.bytes.substr(sizeof header_bytes);
  if (header_bytes > rest.size()) {
    return Invalid("truncated: its header needs ", header_bytes, " bytes, and has ", rest.size());
  }
  if (header_bytes > kMaxHeaderBytes) {
    return TooLarge("its header has ", header_bytes, " bytes, above the limit of ",
                    kMaxHeaderBytes);
  }
  GRUVE_ASSIGN_OR_RETURN(const Json header, ParseJson(rest.substr(0, header_bytes)));

  const std::string_view data = rest.substr(header_bytes);
  std::map<int64_t, int64_t> claimed;
  NamedTensors tensors;
  PartialCopyCheck check(file.config.allow_zeros);
  const uint64_t zero_tail_start = ZeroTailStart(file.bytes);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    absl::StatusOr<Tensor> tensor = ReadSafetensor(entry, data, claimed);
    if (!tensor.ok()) return Within("tensor " + Quoted(name), tensor.status());
    tensors.push_back({name, *tensor});
    if (!IsFloating(tensor->type())) continue;
    const uint64_t offset =
        sizeof header_bytes + header_bytes + entry["data_offsets"][0].get<uint64_t>();
    GRUVE_RETURN_IF_ERROR(
        check.Check({.name = name,
                     .shape = tensor->shape(),
                     .bytes = tensor->bytes(),
                     .is_weight = IsWeightOfStateDict(name, tensor->rank()),
                     .offset = offset,
                     .is_before_zero_tail = offset + tensor->byte_count() >= zero_tail_start}));
  }
  GRUVE_RETURN_IF_ERROR(check.Finish());
  AddTiedNames(header, tensors);
  GRUVE_RETURN_IF_ERROR(CheckSizeOfTiedWeights(tensors, file.bytes.size()));
  return GraphOfStateDict(tensors, file.config);
}

}  // namespace gruve
