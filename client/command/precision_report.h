// What a lower precision changes in a model's answers to the user's own input.

#ifndef GRUVE_CLIENT_COMMAND_PRECISION_REPORT_H_
#define GRUVE_CLIENT_COMMAND_PRECISION_REPORT_H_

#include <vector>

#include "gruve/client/command/terminal.h"
#include "gruve/tensor/tensor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve::command {

struct PrecisionReport {
  // The largest difference over the largest value, for the worst output of floats.
  double error = 0;
  // For each output: its name, its error, and how many of its decisions changed.
  std::vector<Cells> rows;
};

// The two lists have the same outputs, packed.
PrecisionReport ComparePrecisions(const NamedTensors& reduced, const NamedTensors& exact,
                                  const v1::ModelInfo& model);

}  // namespace gruve::command

#endif  // GRUVE_CLIENT_COMMAND_PRECISION_REPORT_H_
