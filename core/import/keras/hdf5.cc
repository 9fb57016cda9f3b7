#include "gruve/import/keras/hdf5.h"

#include "gruve/import/keras/child_process.h"
#include "gruve/io/npy.h"
#include "gruve/tensor/status.h"

namespace gruve::keras {
namespace {

absl::StatusOr<Hdf5Contents> ContentsOfStrings(std::vector<std::string> parts) {
  Hdf5Contents contents;
  std::vector<std::string>* list = nullptr;
  for (size_t index = 0; index + 2 < parts.size(); index += 3) {
    const std::string& kind = parts[index];
    std::string content = std::move(parts[index + 2]);
    if (kind == "list") list = &contents.texts[parts[index + 1]];
    if (kind == "text" && list != nullptr) {
      list->push_back(std::move(content));
    } else if (kind == "dataset") {
      GRUVE_ASSIGN_OR_RETURN(contents.datasets[parts[index + 1]],
                             content.empty() ? Tensor() : FromNpy(content));
    }
  }
  return contents;
}

}  // namespace

bool IsHdf5(std::string_view bytes) { return bytes.starts_with("\x89HDF\r\n\x1a\n"); }

absl::StatusOr<Hdf5Contents> ReadHdf5(std::string_view bytes,
                                      const std::set<std::string>* allow_zeros) {
  if (!IsHdf5(bytes)) return Invalid("not an HDF5 file");
  std::vector<std::string_view> request = {bytes, allow_zeros != nullptr ? "check" : "trust"};
  if (allow_zeros != nullptr)
    request.insert(request.end(), allow_zeros->begin(), allow_zeros->end());
  GRUVE_ASSIGN_OR_RETURN(
      std::vector<std::string> parts,
      AskChild("gruve-read-hdf5", request,
               Invalid("its HDF5 data is damaged: the HDF5 library crashed or hung on it")));
  return ContentsOfStrings(std::move(parts));
}

}  // namespace gruve::keras
