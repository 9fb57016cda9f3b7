// Finds the parts of a model's file that a copy or a download has not written yet.
//
// Many tools give a file its full size first, and fill it in afterwards. Until then the rest reads
// as zeros, whether it is a hole, allocated space or written zeros, and most formats have no
// checksum that would show it. How the zeros are stored proves nothing, since a sparse copy of a
// finished file has holes too. So this looks at where they lie: a model's own zeros follow the rows
// of its tensors, and a copy's do not. docs/weights.md states the rules for users.

#ifndef GRUVE_IMPORT_UNWRITTEN_H_
#define GRUVE_IMPORT_UNWRITTEN_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// A tensor of floats as its file holds it.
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

// Checks the tensors of one model. For one thread at a time.
class UnwrittenCheck {
 public:
  UnwrittenCheck() = default;
  // `allowed` is "allow_zeros" of model.json: the names of the tensors that are not checked.
  explicit UnwrittenCheck(const std::set<std::string>& allowed)
      : allowed_(allowed), not_seen_(allowed) {}

  // Fails if `tensor` has zeros that look unwritten. The error names it, and says what to do.
  absl::Status Check(const StoredTensor& tensor);
  // Fails if "allow_zeros" names a tensor that Check has not been given.
  absl::Status Finish() const;

 private:
  std::set<std::string> allowed_;
  std::set<std::string> not_seen_;
};

// The index at which the zeros at the end of `bytes` start, or its size if there are none.
inline size_t ZeroTailStart(std::string_view bytes) { return bytes.find_last_not_of('\0') + 1; }

}  // namespace gruve

#endif  // GRUVE_IMPORT_UNWRITTEN_H_
