// Writes a model's output as CSV, for the command and for uploads.

#ifndef GRUVE_FILES_OUTPUTS_H_
#define GRUVE_FILES_OUTPUTS_H_

#include <span>
#include <string>

#include "gruve/files/tensor_infos.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Returns the tensors that a format which holds just one could be meant for. State counts only if
// there is nothing else.
std::vector<std::string> MainOutputs(const TensorInfos& infos);

// Gives a row for each frame. `times` is empty, or has the timestamp of each input frame from
// CsvReader::TakeTimes.
absl::StatusOr<std::string> OutputToCsv(const Tensor& output, const v1::TensorInfo& info,
                                        std::span<const std::string> times);

}  // namespace gruve

#endif  // GRUVE_FILES_OUTPUTS_H_
