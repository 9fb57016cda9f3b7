// Finds the parts of a model's file that a copy or a download has not written yet.
//
// Many tools give a file its full size first, and fill it in afterwards. Until then the rest reads
// as zeros, and most formats have no checksum that would show it. Holes in the file prove nothing,
// since a sparse copy of a finished file has them too. So the check looks at where runs of zeros
// start and end. A model's own zeros are aligned with the rows of its tensors, and those of a
// partial copy are not. docs/weights.md states the rules for users.

#ifndef GRUVE_IMPORT_PARTIAL_COPY_H_
#define GRUVE_IMPORT_PARTIAL_COPY_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// A tensor of floats, or a quantised weight, as its file holds it.
struct StoredTensor {
  std::string name;
  Shape shape;
  std::string_view bytes;
  // Whether the model multiplies by it or looks rows up in it. Unlike a bias or an initial state,
  // such a tensor is not all zeros in a trained model.
  bool is_weight = false;
  // Where `bytes` start in the file, if that is known.
  std::optional<uint64_t> offset;
  // Whether the file has only zeros, or nothing, after `bytes`.
  bool is_before_zero_tail = false;
};

// Checks the tensors of one model. Not thread-safe.
class PartialCopyCheck {
 public:
  PartialCopyCheck() = default;
  // `allowed` is "allow_zeros" of model.json: the names of the tensors that are not checked.
  explicit PartialCopyCheck(const std::set<std::string>& allowed)
      : allowed_(allowed), not_seen_(allowed) {}

  // Fails if `tensor` has zeros that look unwritten. The error names it, and says what to do.
  absl::Status Check(const StoredTensor& tensor);
  // Fails if "allow_zeros" names a tensor that Check has not been given.
  absl::Status Finish() const;

 private:
  std::set<std::string> allowed_;
  std::set<std::string> not_seen_;
};

// Returns the index at which the trailing zeros of `bytes` start, or its size if it has none.
inline size_t ZeroTailStart(std::string_view bytes) { return bytes.find_last_not_of('\0') + 1; }

}  // namespace gruve

#endif  // GRUVE_IMPORT_PARTIAL_COPY_H_
