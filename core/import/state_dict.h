// A file of named tensors: a GRU's weights, and perhaps those of the layers around it.

#ifndef GRUVE_IMPORT_STATE_DICT_H_
#define GRUVE_IMPORT_STATE_DICT_H_

#include <span>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"
#include "gruve/import/model_config.h"

namespace gruve {

// With layers in `config`, the graph takes `x` and gives `y`, and they must use all of `tensors`.
// Without, it is that of bare weights.
absl::StatusOr<Graph> GraphOfStateDict(std::span<const NamedTensor> tensors,
                                       const ModelConfig& config);

// The outline of a model.json for `tensors`, guessed from their shapes. It does not load until the
// user has replaced each "CHOOSE: ..." in it. Empty unless the tensors are a GRU's and others'.
std::string GuessModelConfig(std::span<const NamedTensor> tensors);

}  // namespace gruve

#endif  // GRUVE_IMPORT_STATE_DICT_H_
