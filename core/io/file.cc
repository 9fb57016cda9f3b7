#include "gruve/tensor/file.h"

#include "absl/strings/ascii.h"
#include "gruve/io/csv.h"
#include "gruve/io/npy.h"
#include "gruve/io/npz.h"
#include "gruve/io/zip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

struct ForeignFormat {
  std::string_view magic;
  const char* what;
  const char* fix;
};

constexpr const char* kUnpackFix = "decompress it first";
constexpr const char* kResaveFix = "save its arrays with numpy.savez";

constexpr ForeignFormat kForeignFormats[] = {
    {"\x1f\x8b", "gzip data", kUnpackFix},
    {"\x28\xb5\x2f\xfd", "Zstandard data", kUnpackFix},
    {"\xfd\x37zXZ", "xz data", kUnpackFix},
    {"BZh", "bzip2 data", kUnpackFix},
    {"\x80\x02", "a Python pickle", kResaveFix},
    {"\x80\x03", "a Python pickle", kResaveFix},
    {"\x80\x04", "a Python pickle", kResaveFix},
    {"\x80\x05", "a Python pickle", kResaveFix},
    {"\x89HDF", "an HDF5 file", kResaveFix},
    {"MATLAB 5.0 MAT", "a MATLAB file", kResaveFix},
    {"MATLAB 7.3 MAT", "a MATLAB file", kResaveFix},
    {"PAR1\x15", "a Parquet file", kResaveFix},
    {"RIFF", "a WAV or other RIFF file", "save the model's input frames with numpy.save"},
    {"\xd0\xcf\x11\xe0", "an Excel or other Office file", "save it as CSV"},
    {"{\\rtf", "rich text", "save it as plain text"},
    {"version https://git-lfs", "a Git LFS pointer", "run git lfs pull"},
};

absl::StatusOr<std::string> EncodeTensors(const std::filesystem::path& path,
                                          std::span<const NamedTensor> tensors) {
  std::string extension = absl::AsciiStrToLower(path.extension().native());
  std::error_code ignored;
  const bool stream = std::filesystem::is_other(path, ignored) || path == "/dev/stdout" ||
                      path.parent_path() == "/dev/fd";
  if (extension.empty() && stream) extension = ".csv";
  if (extension == ".npz") return ToNpz(tensors);
  if (extension != ".npy" && extension != ".csv") {
    return Invalid("its extension is ", Quoted(extension), ", expected .npz, .npy or .csv");
  }
  if (tensors.size() != 1) {
    return Invalid("a ", extension, " file holds one tensor, but there are ", tensors.size(),
                   "; use .npz");
  }
  return extension == ".npy" ? ToNpy(tensors[0].tensor) : ToCsv(tensors[0].tensor);
}

}  // namespace

absl::StatusOr<NamedTensors> FromFileBytes(std::string_view bytes, int64_t csv_columns) {
  if (IsZip(bytes)) return FromNpz(bytes);
  for (const ForeignFormat& format : kForeignFormats) {
    if (bytes.starts_with(format.magic)) {
      return Unsupported("it is ", format.what, ", expected .npz, .npy or CSV; ", format.fix);
    }
  }
  GRUVE_ASSIGN_OR_RETURN(Tensor tensor,
                         IsNpy(bytes) ? FromNpy(bytes) : FromCsv(bytes, csv_columns));
  return NamedTensors{{"", std::move(tensor)}};
}

absl::StatusOr<NamedTensors> FromFile(const std::filesystem::path& path, int64_t csv_columns) {
  GRUVE_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<NamedTensors> tensors = FromFileBytes(bytes, csv_columns);
  if (!tensors.ok()) return Within(Quoted(path.native()), tensors.status());
  return tensors;
}

absl::Status ToFile(const std::filesystem::path& path, std::span<const NamedTensor> tensors) {
  const absl::StatusOr<std::string> bytes = EncodeTensors(path, tensors);
  if (!bytes.ok()) return Within("cannot write " + Quoted(path.native()), bytes.status());
  return WriteFile(path, *bytes);
}

}  // namespace gruve
