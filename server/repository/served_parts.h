// Detects that an ONNX file and its data files, its parts, have been only partly replaced. Nothing
// in the files shows that they belong together, so this compares them with those that were served.

#ifndef GRUVE_REPOSITORY_SERVED_PARTS_H_
#define GRUVE_REPOSITORY_SERVED_PARTS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gruve/import/fingerprint.h"
#include "gruve/repository/model_files.h"

namespace gruve {

// Remembers the files of one version. It accepts any files until Record is called.
class ServedParts {
 public:
  // Replaces the record. It reads the files, if there are several and they have changed.
  void Record(const Paths& parts);

  // Returns an error if some of `parts` have been written since the record and others have not,
  // unless the writes only filled in zeros, as the rest of a copy into a preallocated file does.
  absl::Status CheckReplacedTogether(const Paths& parts) const;

 private:
  struct Part {
    std::filesystem::path path;
    std::string stamp;
    std::string hash;
    std::vector<ByteRange> zeros;
  };

  bool WasOnlyFilledIn(const std::filesystem::path& file) const;

  std::vector<Part> parts_;
};

}  // namespace gruve

#endif  // GRUVE_REPOSITORY_SERVED_PARTS_H_
