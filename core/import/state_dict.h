// Builds graphs from files that hold only named tensors, such as a PyTorch state_dict: the weights
// of a GRU, and perhaps those of the layers around it.

#ifndef GRUVE_IMPORT_STATE_DICT_H_
#define GRUVE_IMPORT_STATE_DICT_H_

#include <span>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"
#include "gruve/gru/cell.h"
#include "gruve/import/model_config.h"

namespace gruve {

// Returns the graph of one stack of GRU layers, whose weights must be all of `tensors`. Its inputs
// are `x` [T,B,I], and optionally `h0` [L·D,B,H] and `lengths` [B]. Its outputs are `y` and `hn`.
absl::StatusOr<Graph> GraphOfWeights(std::span<const NamedTensor> tensors,
                                     ResetForm reset = ResetForm::kAfter);

// If `config` lists layers, returns a graph of them from `x` to `y`. They must use all of
// `tensors`. Otherwise returns GraphOfWeights(tensors).
absl::StatusOr<Graph> GraphOfStateDict(std::span<const NamedTensor> tensors,
                                       const ModelConfig& config);

// Returns a draft of model.json, guessed from the shapes of `tensors`, for an error message. It
// does not load until the user has replaced each "CHOOSE: ..." in it. The result is empty unless
// the tensors belong to a GRU and at least one other layer.
std::string GuessModelConfig(std::span<const NamedTensor> tensors);

}  // namespace gruve

#endif  // GRUVE_IMPORT_STATE_DICT_H_
