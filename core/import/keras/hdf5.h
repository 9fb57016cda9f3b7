// The part of an HDF5 file that a Keras model uses, as plain data.

#ifndef GRUVE_IMPORT_KERAS_HDF5_H_
#define GRUVE_IMPORT_KERAS_HDF5_H_

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"

namespace gruve::keras {

// Keys are paths such as "/layers/dense/vars/0". Backslashes in names have become slashes.
struct Hdf5Contents {
  // The datasets as float32. One that does not hold numbers is undefined.
  std::map<std::string, Tensor> datasets;
  // The groups' text attributes. Each key is GROUP_PATH@ATTRIBUTE_NAME.
  std::map<std::string, std::vector<std::string>> texts;
};

bool IsHdf5(std::string_view bytes);

// Reads the file in the program gruve-read-hdf5, since damaged files crash the HDF5 library. Skips
// an optimizer's state, and refuses links and data in other files. Applies a PartialCopyCheck with
// `allow_zeros`, which may be null if a checksum has already verified `bytes`.
absl::StatusOr<Hdf5Contents> ReadHdf5(std::string_view bytes,
                                      const std::set<std::string>* allow_zeros);

}  // namespace gruve::keras

#endif  // GRUVE_IMPORT_KERAS_HDF5_H_
