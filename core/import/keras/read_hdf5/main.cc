// gruve-read-hdf5, the program in which ReadHdf5 runs the HDF5 library.

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>
#include <utility>

#include "gruve/import/keras/child_process.h"
#include "gruve/import/keras/hdf5.h"
#include "gruve/import/partial_copy.h"
#include "gruve/io/npy.h"
#include "gruve/tensor/status.h"

namespace gruve::keras {
namespace {

constexpr int kMaxGroupDepth = 64;
constexpr size_t kMaxObjects = 1 << 16;
constexpr size_t kMaxPathBytes = 2048;
// What is read may take this many times the file's size, plus kSpareBytes.
constexpr int64_t kMaxGrowth = 8;
constexpr int64_t kSpareBytes = 16 << 20;

// Owns an identifier, which is negative if the call that made it failed.
class Handle {
 public:
  explicit Handle(hid_t id) : id_(id) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  operator hid_t() const { return id_; }

 private:
  const hid_t id_;
};

absl::Status Damaged(const std::string& path) {
  return Invalid("its HDF5 data is damaged at ", Quoted(path.empty() ? "/" : path));
}

struct Link {
  std::string name;
  H5L_type_t type;
};

herr_t NoteLink(hid_t /*group*/, const char* name, const H5L_info_t* info, void* list) {
  auto& links = *static_cast<std::vector<Link>*>(list);
  if (links.size() == kMaxObjects || std::strlen(name) > kMaxPathBytes) return -1;
  links.push_back({name, info->type});
  return 0;
}

// Keras names a dataset after its variable, as in "gru/recurrent_kernel:0".
bool IsWeightPath(const std::string& path) {
  const std::string name = path.substr(path.rfind('/') + 1);
  return std::ranges::any_of(
      std::array{"kernel", "embeddings", "gamma", "variance"},
      [&](const char* word) { return name.find(word) != std::string::npos; });
}

// HDF5 has no type for bfloat16, so h5py stores each value as two opaque bytes.
bool IsBfloat16(hid_t type) { return H5Tget_class(type) == H5T_OPAQUE && H5Tget_size(type) == 2; }

// Reads the whole of `dataset` into `values`, which has its size. Returns false on an error.
bool ReadAsFloats(hid_t dataset, hid_t type, std::span<float> values) {
  if (!IsBfloat16(type)) {
    return H5Dread(dataset, H5T_NATIVE_FLOAT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()) >= 0;
  }
  std::vector<uint16_t> halves(values.size());
  if (H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, halves.data()) < 0) return false;
  std::ranges::transform(halves, values.begin(),
                         [](uint32_t half) { return std::bit_cast<float>(half << 16); });
  return true;
}

class TreeReader {
 public:
  TreeReader(std::string_view file, PartialCopyCheck* check)
      : file_(file),
        zero_tail_start_(ZeroTailStart(file)),
        check_(check),
        budget_(kMaxGrowth * std::ssize(file) + kSpareBytes) {}

  Hdf5Contents& contents() { return contents_; }

  absl::Status ReadGroup(hid_t group, const std::string& path, int depth) {
    if (depth > kMaxGroupDepth) return TooLarge("its groups nest over ", kMaxGroupDepth, " deep");
    for (const char* name : {"model_config", "keras_version", "weight_names"}) {
      GRUVE_RETURN_IF_ERROR(ReadText(group, path, name));
    }
    std::vector<Link> links;
    if (H5Literate(group, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, NoteLink, &links) < 0) {
      return Damaged(path);
    }
    for (const Link& link : links) {
      if (depth == 0 && link.name.starts_with("optimizer")) continue;
      std::string inner = absl::StrCat(path, "/", link.name);
      std::ranges::replace(inner, '\\', '/');
      if (link.type != H5L_TYPE_HARD) {
        return Unsupported(Quoted(inner), " is a link, which is never followed");
      }
      if (++objects_ > kMaxObjects || inner.size() > kMaxPathBytes) {
        return TooLarge("it has over ", kMaxObjects, " groups and datasets, or a path of over ",
                        kMaxPathBytes, " bytes");
      }
      const Handle object(H5Oopen(group, link.name.c_str(), H5P_DEFAULT));
      if (object < 0) return Damaged(inner);
      const H5I_type_t kind = H5Iget_type(object);
      if (kind == H5I_GROUP) GRUVE_RETURN_IF_ERROR(ReadGroup(object, inner, depth + 1));
      if (kind == H5I_DATASET) GRUVE_RETURN_IF_ERROR(ReadDataset(object, inner));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status ChargeBudget(double bytes, const std::string& path) {
    if (bytes > static_cast<double>(budget_)) {
      return TooLarge(Quoted(path), " declares far more data than the file holds");
    }
    budget_ -= static_cast<int64_t>(bytes);
    return absl::OkStatus();
  }

  // Keras cuts a long list into NAME0, NAME1 and so on.
  absl::Status ReadText(hid_t group, const std::string& path, const std::string& name) {
    const std::string key = absl::StrCat(path, "@", name);
    if (H5Aexists(group, name.c_str()) > 0) return AppendText(group, name, key);
    for (int part = 0; H5Aexists(group, absl::StrCat(name, part).c_str()) > 0; ++part) {
      GRUVE_RETURN_IF_ERROR(AppendText(group, absl::StrCat(name, part), key));
    }
    return absl::OkStatus();
  }

  absl::Status AppendText(hid_t group, const std::string& name, const std::string& key) {
    const Handle attribute(H5Aopen(group, name.c_str(), H5P_DEFAULT));
    const Handle type(H5Aget_type(attribute));
    const Handle space(H5Aget_space(attribute));
    const hssize_t count = H5Sget_simple_extent_npoints(space);
    if (type < 0 || count < 0) return Damaged(key);
    std::vector<std::string>& texts = contents_.texts[key];
    // An empty list is stored as floats.
    if (count == 0 || H5Tget_class(type) != H5T_STRING) return absl::OkStatus();
    const size_t width = H5Tget_size(type);
    GRUVE_RETURN_IF_ERROR(ChargeBudget(
        static_cast<double>(count) * static_cast<double>(width + sizeof(std::string)), key));

    if (H5Tis_variable_str(type) <= 0) {
      std::string all(count * width, '\0');
      if (H5Aread(attribute, type, all.data()) < 0) return Damaged(key);
      for (size_t start = 0; start < all.size(); start += width) {
        texts.emplace_back(&all[start], strnlen(&all[start], width));
      }
      return absl::OkStatus();
    }
    std::vector<char*> pointers(count);
    if (H5Aread(attribute, type, pointers.data()) < 0) return Damaged(key);
    absl::Status status;
    for (char* text : pointers) {
      const std::string_view view = text != nullptr ? text : "";
      status.Update(ChargeBudget(static_cast<double>(view.size()), key));
      if (status.ok()) texts.emplace_back(view);
      H5free_memory(text);
    }
    return status;
  }

  absl::Status CheckStorage(hid_t dataset, const std::string& path, double element_bytes) {
    const Handle creation(H5Dget_create_plist(dataset));
    const H5D_layout_t layout = H5Pget_layout(creation);
    if (layout == H5D_LAYOUT_ERROR) return Damaged(path);
    if (layout == H5D_VIRTUAL || H5Pget_external_count(creation) != 0) {
      return Unsupported(Quoted(path), " keeps its data in another file, which is never opened");
    }
    if (layout != H5D_CHUNKED) return absl::OkStatus();
    hsize_t chunk[H5S_MAX_RANK];
    const int rank = H5Pget_chunk(creation, H5S_MAX_RANK, chunk);
    for (int axis = 0; axis < std::min(rank, H5S_MAX_RANK); ++axis) {
      element_bytes *= static_cast<double>(chunk[axis]);
    }
    return ChargeBudget(element_bytes, path);
  }

  absl::Status ReadDataset(hid_t dataset, const std::string& path) {
    const auto [entry, is_new] = contents_.datasets.try_emplace(path);
    if (!is_new) return Invalid("it has two datasets at ", Quoted(path));
    const Handle type(H5Dget_type(dataset));
    const H5T_class_t kind = H5Tget_class(type);
    const bool is_float = kind == H5T_FLOAT || IsBfloat16(type);
    if ((!is_float && kind != H5T_INTEGER) || H5Tget_size(type) > sizeof(double)) {
      return absl::OkStatus();
    }
    // This comes first, since asking a virtual dataset for its size opens its sources.
    GRUVE_RETURN_IF_ERROR(CheckStorage(dataset, path, static_cast<double>(H5Tget_size(type))));

    const Handle space(H5Dget_space(dataset));
    const int rank = H5Sget_simple_extent_ndims(space);
    hsize_t sizes[Dims::kMaxRank];
    if (rank < 0 || rank > Dims::kMaxRank || H5Sget_simple_extent_dims(space, sizes, nullptr) < 0) {
      return Damaged(path);
    }
    double bytes = sizeof(float);
    for (int axis = 0; axis < rank; ++axis) bytes *= static_cast<double>(sizes[axis]);
    GRUVE_RETURN_IF_ERROR(ChargeBudget(bytes, path));
    // The library would read past the end of short storage, and give zeros for none.
    const double needed = bytes / sizeof(float) * static_cast<double>(H5Tget_size(type));
    if (H5Pget_layout(Handle(H5Dget_create_plist(dataset))) != H5D_CHUNKED &&
        static_cast<double>(H5Dget_storage_size(dataset)) < needed) {
      return Damaged(path);
    }
    GRUVE_ASSIGN_OR_RETURN(entry->second,
                           Tensor::Allocate(DataType::kFloat32, Shape(sizes, sizes + rank)));
    if (bytes > 0 && !ReadAsFloats(dataset, type, entry->second.values<float>())) {
      return Invalid("the data of ", Quoted(path), " is damaged, or needs an HDF5 plugin");
    }
    if (check_ == nullptr || !is_float) return absl::OkStatus();
    return CheckWritten(dataset, path, entry->second, static_cast<uint64_t>(needed));
  }

  absl::Status CheckWritten(hid_t dataset, const std::string& path, const Tensor& values,
                            uint64_t stored_bytes) {
    StoredTensor stored = {path, values.shape(), values.bytes(), IsWeightPath(path)};
    // A chunked dataset has no single offset in the file. Keras writes none.
    const haddr_t offset = H5Dget_offset(dataset);
    if (offset <= file_.size() && stored_bytes <= file_.size() - offset) {
      stored.bytes = file_.substr(offset, stored_bytes);
      stored.offset = offset;
      stored.is_before_zero_tail = offset + stored_bytes >= zero_tail_start_;
    }
    return check_->Check(stored);
  }

  const std::string_view file_;
  const uint64_t zero_tail_start_;
  PartialCopyCheck* const check_;
  int64_t budget_;
  size_t objects_ = 0;
  Hdf5Contents contents_;
};

absl::StatusOr<Hdf5Contents> ReadImage(std::string_view bytes, PartialCopyCheck* check) {
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
  H5PLset_loading_state(0);

  const Handle access(H5Pcreate(H5P_FILE_ACCESS));
  if (H5Pset_fapl_core(access, 1, /*backing_store=*/false) < 0 ||
      H5Pset_file_image(access, const_cast<char*>(bytes.data()), bytes.size()) < 0) {
    return TooLarge("HDF5 could not take ", bytes.size(), " bytes");
  }
  // HDF5 requires an in-memory file to have a name that no real file has.
  const Handle file(H5Fopen("/dev/null/image", H5F_ACC_RDONLY, access));
  if (file < 0) return Invalid("its HDF5 data is truncated or damaged");
  TreeReader reader(bytes, check);
  GRUVE_RETURN_IF_ERROR(reader.ReadGroup(file, "", 0));
  if (check != nullptr) GRUVE_RETURN_IF_ERROR(check->Finish());
  return std::move(reader.contents());
}

// Serialises the contents for the parent process, as three strings per entry: kind, key and
// content.
ChildAnswer AnswerRequest(const std::vector<std::string>& request) {
  if (request.size() < 2) return Invalid("the request is incomplete");
  PartialCopyCheck check({request.begin() + 2, request.end()});
  GRUVE_ASSIGN_OR_RETURN(Hdf5Contents contents,
                         ReadImage(request[0], request[1] == "check" ? &check : nullptr));
  std::vector<std::string> parts;
  for (auto& [path, tensor] : contents.datasets) {
    parts.insert(parts.end(), {"dataset", path, ""});
    if (!tensor.IsDefined()) continue;
    GRUVE_ASSIGN_OR_RETURN(parts.back(), ToNpy(std::exchange(tensor, {})));
  }
  for (const auto& [key, texts] : contents.texts) {
    parts.insert(parts.end(), {"list", key, ""});
    for (const std::string& text : texts) parts.insert(parts.end(), {"text", "", text});
  }
  return parts;
}

ChildLimits LimitsFor(int64_t request_bytes) {
  constexpr int64_t kBytesPerSecond = 4 << 20;
  return {.cpu_seconds = 10 + request_bytes / kBytesPerSecond,
          .memory_bytes = (256 << 20) + 4 * kMaxGrowth * request_bytes};
}

}  // namespace

}  // namespace gruve::keras

int main() { gruve::keras::AnswerParent(gruve::keras::AnswerRequest, gruve::keras::LimitsFor); }
