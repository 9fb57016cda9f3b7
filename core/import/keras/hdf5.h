// The part of an HDF5 file that a Keras model uses, as plain data.

#ifndef GRUVE_IMPORT_KERAS_HDF5_H_
#define GRUVE_IMPORT_KERAS_HDF5_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/import/unwritten.h"
#include "gruve/tensor/tensor.h"

namespace gruve::keras {

// Keys are paths such as "/layers/dense/vars/0". Backslashes in names have become slashes.
struct Hdf5Contents {
  // As float32. Undefined for a dataset that does not hold numbers.
  std::map<std::string, Tensor> datasets;
  // Each group's attributes that hold text, under the group's path, "@" and their name.
  std::map<std::string, std::vector<std::string>> texts;
};

bool IsHdf5(std::string_view bytes);

// Leaves out an optimizer's state. Refuses links, and data kept in other files. The library runs in
// a child process, since damaged files crash it. Thread-safe, if nothing else here calls HDF5.
// `check` is given every dataset and is finished. It may be null for bytes that had a checksum.
absl::StatusOr<Hdf5Contents> ReadHdf5(std::string_view bytes, UnwrittenCheck* check);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_HDF5_H_
