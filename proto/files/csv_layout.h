// How the rows and columns of a CSV become a model's input.
//
// A row is a frame. Its values fill the other axes at their declared sizes, and free axes such as
// the batch have size 1. Without a time axis, rows run along the axis that fits them.

#ifndef GRUVE_FILES_CSV_LAYOUT_H_
#define GRUVE_FILES_CSV_LAYOUT_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

// Returns the number of values that a row must have, or 0 if the model does not fix it.
int64_t CsvColumns(const v1::TensorInfo& input);

// Returns whether `input` has no time axis, although an axis other than its batch is free. One
// call then takes any number of frames, and its answer may depend on how many it is given.
bool HasFreeLengthWithoutTime(const v1::ModelInfo& model, const v1::TensorInfo& input);

// Returns a view of `table`, which is [rows,columns] and fully packed, in the shape of `input`.
absl::StatusOr<Tensor> LayOutRows(const v1::TensorInfo& input, const Tensor& table);

}  // namespace gruve

#endif  // GRUVE_FILES_CSV_LAYOUT_H_
