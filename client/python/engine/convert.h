// Converts between gruve's tensors and statuses, and Python's arrays and exceptions. Every function
// here needs the GIL.

#ifndef GRUVE_PYTHON_CONVERT_H_
#define GRUVE_PYTHON_CONVERT_H_

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve::python {

namespace nb = nanobind;

// Returns a gruve.Error.
nb::object ErrorOf(const absl::Status& status);
[[noreturn]] void Raise(const absl::Status& status);

template <typename T>
T ValueOrRaise(absl::StatusOr<T> result) {
  if (!result.ok()) Raise(result.status());
  return *std::move(result);
}

// The arrays of a dict. The tensors borrow them, and may be read without the GIL while this lives.
class BorrowedArrays {
 public:
  explicit BorrowedArrays(const nb::dict& arrays);

  const NamedTensors& tensors() const { return tensors_; }

 private:
  std::vector<nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>> arrays_;
  NamedTensors tensors_;
};

// These give arrays that share the tensors' memory, which must not be borrowed.
nb::object ToArray(const Tensor& tensor);
nb::dict ToArrays(const NamedTensors& tensors);

}  // namespace gruve::python

#endif  // GRUVE_PYTHON_CONVERT_H_
