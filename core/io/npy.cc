#include "gruve/io/npy.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "absl/strings/str_join.h"
#include "gruve/io/zip.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyAlignment = 64;

constexpr std::pair<std::string_view, DataType> kNpyTypes[] = {
    {"f4", DataType::kFloat32}, {"f8", DataType::kFloat64}, {"f2", DataType::kFloat16},
    {"i8", DataType::kInt64},   {"i4", DataType::kInt32},   {"i2", DataType::kInt16},
    {"i1", DataType::kInt8},    {"u8", DataType::kUint64},  {"u4", DataType::kUint32},
    {"u2", DataType::kUint16},  {"u1", DataType::kUint8},   {"b1", DataType::kBool},
};

constexpr std::pair<std::string_view, const char*> kRefusedNpyKinds[] = {
    {"O", "Python objects"}, {"U", "strings"},    {"S", "strings"},   {"c", "complex numbers"},
    {"M", "dates"},          {"m", "time spans"}, {"V", "raw bytes"}, {"f", "long doubles"},
};

struct NpyHeader {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<Shape> shape;
};

// Reads the Python literal {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class NpyHeaderParser {
 public:
  explicit NpyHeaderParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<NpyHeader> Parse() {
    const std::string_view whole = rest_;
    NpyHeader header;
    bool good = Take("{");
    while (good && !Take("}")) {
      const std::optional<std::string_view> key = TakeString();
      good = Take(":");
      if (key == "descr" && Take("[")) {
        return Unsupported("it is a structured array, expected numbers; save each field apart");
      }
      if (key == "descr") {
        header.descr = TakeString();
      } else if (key == "fortran_order") {
        header.fortran_order = Take("True");
        good = good && (*header.fortran_order || Take("False"));
      } else if (key == "shape") {
        header.shape = TakeTuple();
      } else {
        good = false;
      }
      good = good && (Take(",") || rest_.starts_with('}'));
    }
    if (good && header.descr && header.fortran_order && header.shape) return header;
    return Invalid("the .npy header is damaged: ", Quoted(whole));
  }

 private:
  bool Take(std::string_view token) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<std::string_view> TakeString() {
    const size_t end = Take("'")    ? rest_.find('\'')
                       : Take("\"") ? rest_.find('"')
                                    : std::string_view::npos;
    if (end == std::string_view::npos) return std::nullopt;
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::optional<Shape> TakeTuple() {
    constexpr size_t kMaxAxesInNumPy = 64;
    if (!Take("(")) return std::nullopt;
    Shape sizes;
    while (!Take(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || sizes.size() == kMaxAxesInNumPy) return std::nullopt;
      sizes.push_back(size);
      rest_.remove_prefix(end - rest_.data());
      Take("L");  // Python 2 marked long integers.
      if (!Take(",") && !rest_.starts_with(')')) return std::nullopt;
    }
    return sizes;
  }

  std::string_view rest_;
};

absl::StatusOr<DataType> TypeOfDescr(std::string_view descr) {
  const std::string_view code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  for (const auto& [known, type] : kNpyTypes) {
    if (code == known) return type;
  }
  for (const auto& [kind, what] : kRefusedNpyKinds) {
    if (code.starts_with(kind)) {
      return Unsupported("it is an array of ", what, " (", Quoted(descr),
                         "), expected floats, integers or bools; convert it with astype");
    }
  }
  return Invalid("the .npy header has the unknown type ", Quoted(descr));
}

// Removes the magic, the version and the header from `bytes`, and returns the header.
absl::StatusOr<std::string_view> TakeNpyHeader(std::string_view& bytes) {
  const auto truncated = [] { return Invalid("the .npy file is truncated inside its header"); };
  if (!IsNpy(bytes)) return Invalid("it is not an .npy array");
  bytes.remove_prefix(kNpyMagic.size());
  if (bytes.size() < 2) return truncated();
  const int major = static_cast<uint8_t>(bytes[0]);
  const int minor = static_cast<uint8_t>(bytes[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return Unsupported("the .npy version is ", major, ".", minor, ", expected 1.0, 2.0 or 3.0");
  }
  const size_t start = major == 1 ? 4 : 6;
  if (bytes.size() < start) return truncated();
  size_t length = 0;
  for (size_t i = start - 1; i >= 2; --i) length = length << 8 | static_cast<uint8_t>(bytes[i]);
  if (bytes.size() - start < length) return truncated();
  const std::string_view header = bytes.substr(start, length);
  bytes.remove_prefix(start + length);
  return header;
}

// Spreadsheets and PyTorch files are zip archives too, so they get errors of their own.
absl::Status CheckNotAnotherZipFormat(const ZipReader& archive) {
  for (const std::string& name : archive.names()) {
    if (name.starts_with("xl/workbook.") || name == "content.xml") {
      return Unsupported("it is a spreadsheet workbook, expected .npz; save the sheet as CSV");
    }
    if (name.ends_with("/data.pkl")) {
      return Unsupported("it is a PyTorch pickle, expected .npz; save its arrays with numpy.savez");
    }
  }
  return absl::OkStatus();
}

}  // namespace

bool IsNpy(std::string_view bytes) { return bytes.starts_with(kNpyMagic); }

absl::StatusOr<Tensor> FromNpy(std::string_view bytes) {
  GRUVE_ASSIGN_OR_RETURN(const std::string_view text, TakeNpyHeader(bytes));
  GRUVE_ASSIGN_OR_RETURN(const NpyHeader header, NpyHeaderParser(text).Parse());
  GRUVE_ASSIGN_OR_RETURN(const DataType type, TypeOfDescr(*header.descr));
  GRUVE_ASSIGN_OR_RETURN(Tensor tensor, Tensor::FromBytes(type, *header.shape, bytes));
  if (header.descr->starts_with('>')) {
    const int width = ElementBytes(type);
    for (size_t i = 0; i < bytes.size(); i += width) {
      std::reverse(tensor.data() + i, tensor.data() + i + width);
    }
  }
  if (type == DataType::kBool) {
    for (uint8_t& value : tensor.values<uint8_t>()) value = value != 0 ? 1 : 0;
  }
  if (!*header.fortran_order) return tensor;
  Dims column_major = tensor.dims();
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    column_major = column_major.With(axis, tensor.size(axis), tensor.dims().CountBetween(0, axis));
  }
  return CopyOf(tensor.View(column_major));
}

absl::StatusOr<std::string> ToNpy(const Tensor& tensor) {
  const DataType type = tensor.type() == DataType::kBFloat16 ? DataType::kFloat32 : tensor.type();
  GRUVE_ASSIGN_OR_RETURN(const Tensor packed, Packed(tensor, type));
  const auto* known = std::find_if(std::begin(kNpyTypes), std::end(kNpyTypes),
                                   [&](const auto& entry) { return entry.second == type; });
  std::string header =
      absl::StrCat("{'descr': '", ElementBytes(type) == 1 ? "|" : "<", Piece(known->first),
                   "', 'fortran_order': False, 'shape': (", absl::StrJoin(packed.shape(), ", "),
                   packed.rank() == 1 ? ",), }" : "), }");
  const size_t before_header = kNpyMagic.size() + 4;
  header.append(kNpyAlignment - 1 - (before_header + header.size()) % kNpyAlignment, ' ');
  header += '\n';

  std::string bytes(kNpyMagic);
  bytes += {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  bytes += header;
  bytes += packed.bytes();
  return bytes;
}

absl::StatusOr<NamedTensors> FromNpz(std::string_view bytes) {
  GRUVE_ASSIGN_OR_RETURN(ZipReader archive, ZipReader::Open(bytes));
  GRUVE_RETURN_IF_ERROR(CheckNotAnotherZipFormat(archive));
  NamedTensors tensors;
  std::set<std::string_view> seen;
  for (const std::string& entry : archive.names()) {
    // macOS adds these when it zips files.
    if (entry.starts_with("__MACOSX/")) continue;
    std::string_view name = entry;
    if (name.ends_with(".npy")) name.remove_suffix(4);
    if (!seen.insert(name).second) return Invalid("it has two arrays called ", Quoted(name));
    GRUVE_ASSIGN_OR_RETURN(const std::string content, archive.Read(entry));
    absl::StatusOr<Tensor> tensor = FromNpy(content);
    if (!tensor.ok()) return Within("entry " + Quoted(entry), tensor.status());
    tensors.push_back({std::string(name), *std::move(tensor)});
  }
  return tensors;
}

absl::StatusOr<std::string> ToNpz(std::span<const NamedTensor> tensors) {
  std::vector<ZipEntry> entries;
  for (const auto& [name, tensor] : tensors) {
    absl::StatusOr<std::string> content = ToNpy(tensor);
    if (!content.ok()) return Within("tensor " + Quoted(name), content.status());
    entries.push_back({(name.empty() ? absl::StrCat("arr_", entries.size()) : name) + ".npy",
                       *std::move(content)});
  }
  return ToZip(entries);
}

}  // namespace gruve
