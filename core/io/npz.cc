#include "gruve/io/npz.h"

#include <set>

#include "gruve/io/npy.h"
#include "gruve/io/zip.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Other formats are zip archives too.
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
