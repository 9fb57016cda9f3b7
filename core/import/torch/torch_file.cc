// Reads the two containers that torch.save writes. Since PyTorch 1.6 the file is a zip archive,
// with the pickle in FOLDER/data.pkl and each storage in FOLDER/data/KEY. The older format is five
// pickles in a row, followed by the storages.

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "absl/functional/function_ref.h"
#include "gruve/import/partial_copy.h"
#include "gruve/import/readers.h"
#include "gruve/import/state_dict.h"
#include "gruve/import/torch/checkpoint.h"
#include "gruve/import/unread_formats.h"
#include "gruve/io/zip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns a storage's bytes, which must last until the next call.
using StorageReader = absl::FunctionRef<absl::StatusOr<std::string_view>(const TorchStorage&)>;

// Reads each storage once, and only if one of `views` uses it. Tied tensors share their memory.
absl::StatusOr<NamedTensors> TensorsOfViews(std::span<const NamedTorchView> views,
                                            size_t file_bytes, StorageReader read) {
  std::map<std::string_view, std::pair<TorchStorage, Tensor>> storages;
  NamedTensors tensors;
  for (const auto& [name, view] : views) {
    const std::string context = "tensor " + Quoted(name);
    auto& [storage, whole] = storages[view.storage.key];
    if (!whole.IsDefined()) {
      storage = view.storage;
      const absl::StatusOr<std::string_view> bytes = read(storage);
      if (!bytes.ok()) return Within(context, bytes.status());
      absl::StatusOr<Tensor> copy =
          Tensor::FromBytes(*storage.type->data_type, {storage.element_count}, *bytes);
      if (!copy.ok()) return Within(context + ": its storage", copy.status());
      whole = *std::move(copy);
    }
    if (storage != view.storage) return Invalid(context, ": its storage has two types or sizes");
    tensors.push_back({name, whole.View(view.dims, view.offset)});
  }
  GRUVE_RETURN_IF_ERROR(CheckSizeOfTiedWeights(tensors, file_bytes));
  return tensors;
}

absl::StatusOr<NamedTensors> ReadTorchZip(const ModelFile& file) {
  GRUVE_RETURN_IF_ERROR(RefuseAllowZeros(file.config));
  GRUVE_ASSIGN_OR_RETURN(ZipReader zip, ZipReader::Open(file.bytes));
  const std::string first = zip.names().empty() ? "" : zip.names()[0];
  const std::string folder = first.substr(0, first.find('/') + 1);
  if (zip.Has(folder + "constants.pkl")) return RefuseFormat(kTorchScriptFormat, file.name);
  if (zip.Has(folder + "archive_format") || zip.Has("serialized_exported_program.json")) {
    return RefuseFormat(kTorchExportFormat, file.name);
  }
  if (!zip.Has(folder + "data.pkl")) {
    return Invalid("it is a zip archive without a data.pkl, so torch.save did not write it");
  }
  if (zip.Has(folder + "byteorder")) {
    GRUVE_ASSIGN_OR_RETURN(const std::string order, zip.Read(folder + "byteorder", 64));
    if (order != "little") {
      return Unsupported("its byte order is ", Quoted(order), R"(, expected "little")");
    }
  }
  GRUVE_ASSIGN_OR_RETURN(const std::string data, zip.Read(folder + "data.pkl", Pickle::kMaxBytes));
  std::string_view rest = data;
  GRUVE_ASSIGN_OR_RETURN(const Pickle pickle, Pickle::Consume(rest));
  GRUVE_ASSIGN_OR_RETURN(const auto views,
                         FindStateDict(pickle, file.config.state_dicts, file.name));
  std::string entry;
  return TensorsOfViews(views, file.bytes.size(),
                        [&](const TorchStorage& storage) -> absl::StatusOr<std::string_view> {
                          const std::string name = folder + "data/" + std::string(storage.key);
                          GRUVE_ASSIGN_OR_RETURN(entry, zip.Read(name));
                          return std::string_view(entry);
                        });
}

// Returns the bytes of each storage of the older format. `rest` starts with a pickled list of their
// keys. Each storage follows in that order, as a count of elements and then the elements. Only
// `pickle` tells the size of an element.
absl::StatusOr<std::map<std::string_view, std::string_view>> LocateLegacyStorages(
    const Pickle& pickle, std::string_view rest) {
  std::map<std::string_view, TorchStorage> declared;
  for (const PickleValue& value : pickle.values()) {
    if (!IsTorchStorage(value)) continue;
    GRUVE_ASSIGN_OR_RETURN(const TorchStorage storage, ReadTorchStorage(value));
    declared.emplace(storage.key, storage);
  }
  GRUVE_ASSIGN_OR_RETURN(const Pickle keys, Pickle::Consume(rest));
  std::map<std::string_view, std::string_view> located;
  for (const PickleValue* key : keys.root().items) {
    const auto entry = declared.extract(key->text);
    if (entry.empty()) return Invalid("it is damaged: no tensor has storage ", Quoted(key->text));
    const TorchStorage& storage = entry.mapped();
    int64_t count = 0;
    if (rest.size() < sizeof count + storage.byte_count()) {
      return Invalid("it is truncated, in storage ", Quoted(storage.key));
    }
    std::memcpy(&count, rest.data(), sizeof count);
    if (count != storage.element_count) {
      return Invalid("it is damaged, or the file looks incomplete: storage ", Quoted(storage.key),
                     " has ", count, " values, expected ", storage.element_count);
    }
    located[storage.key] = rest.substr(sizeof count, storage.byte_count());
    rest.remove_prefix(sizeof count + storage.byte_count());
  }
  return located;
}

// Returns `dims` with its axes in the order in which they lie in memory.
Dims InStorageOrder(const Dims& dims) {
  Shape order(dims.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater<>(),
                           [&](int64_t axis) { return dims.stride(static_cast<int>(axis)); });
  return dims.Permuted(order);
}

// The older format has no checksums. A tensor with gaps between its elements is not checked.
absl::Status CheckLegacyCopy(const ModelFile& file, std::span<const NamedTorchView> views,
                             const std::map<std::string_view, std::string_view>& storages) {
  PartialCopyCheck check(file.config.allow_zeros);
  const uint64_t zero_tail_start = ZeroTailStart(file.bytes);
  for (const auto& [name, view] : views) {
    const TorchStorageType& type = *view.storage.type;
    if (!IsFloating(*type.data_type)) continue;
    const Dims dims = InStorageOrder(view.dims);
    const std::string_view bytes =
        storages.at(view.storage.key)
            .substr(view.offset * type.element_bytes,
                    dims.IsFullyPacked() ? dims.element_count() * type.element_bytes : 0);
    const uint64_t offset = bytes.data() - file.bytes.data();
    GRUVE_RETURN_IF_ERROR(
        check.Check({.name = name,
                     .shape = dims.Sizes(),
                     .bytes = bytes,
                     .is_weight = IsWeightOfStateDict(name, dims.rank()),
                     .offset = offset,
                     .is_before_zero_tail = offset + bytes.size() >= zero_tail_start}));
  }
  return check.Finish();
}

absl::StatusOr<NamedTensors> ReadTorchLegacy(const ModelFile& file) {
  constexpr std::string_view kMagicNumber = "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
  constexpr int64_t kLegacyVersion = 1001;
  std::string_view rest = file.bytes;
  if (!rest.starts_with('\x80')) {
    return Invalid("it is not a file that torch.save wrote, or it is truncated");
  }
  if (const absl::StatusOr<Pickle> magic = Pickle::Consume(rest); !magic.ok()) {
    return magic.status();
  } else if (magic->root().text != kMagicNumber) {
    return RefuseFormat(kPickleFormat, file.name);
  }
  if (const absl::StatusOr<Pickle> version = Pickle::Consume(rest); !version.ok()) {
    return version.status();
  } else if (version->root().integer != kLegacyVersion) {
    return Unsupported("its format has version ", version->root().integer, ", expected ",
                       kLegacyVersion);
  }
  // The third pickle describes the machine that wrote the file. Storages are little-endian on all.
  GRUVE_RETURN_IF_ERROR(Pickle::Consume(rest).status());
  GRUVE_ASSIGN_OR_RETURN(const Pickle pickle, Pickle::Consume(rest));
  GRUVE_ASSIGN_OR_RETURN(const auto views,
                         FindStateDict(pickle, file.config.state_dicts, file.name));
  GRUVE_ASSIGN_OR_RETURN(const auto storages, LocateLegacyStorages(pickle, rest));
  const auto read = [&](const TorchStorage& storage) -> absl::StatusOr<std::string_view> {
    const auto found = storages.find(storage.key);
    if (found == storages.end()) return Invalid("its storage is not in the file");
    return found->second;
  };
  GRUVE_ASSIGN_OR_RETURN(NamedTensors tensors, TensorsOfViews(views, file.bytes.size(), read));
  GRUVE_RETURN_IF_ERROR(CheckLegacyCopy(file, views, storages));
  return tensors;
}

}  // namespace

absl::StatusOr<Graph> ReadTorch(const ModelFile& file) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors tensors,
                         IsZip(file.bytes) ? ReadTorchZip(file) : ReadTorchLegacy(file));
  return GraphOfStateDict(tensors, file.config);
}

}  // namespace gruve
