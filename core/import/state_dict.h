// Builds graphs from files that hold only named tensors, such as a PyTorch state_dict: the weights
// of a GRU, an LSTM or an RNN, and perhaps those of the layers around it.

#ifndef GRUVE_IMPORT_STATE_DICT_H_
#define GRUVE_IMPORT_STATE_DICT_H_

#include <span>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"
#include "gruve/gru/cell.h"
#include "gruve/import/model_config.h"

namespace gruve {

// Returns the graph of one stack of GRU or LSTM layers, whose weights must be all of `tensors`. Its
// inputs are `x` [T,B,I], and optionally `h0` [L·D,B,H] and `lengths` [B]. Its outputs are `y` and
// `hn`. An LSTM also has `c0` and `cn`. An RNN is refused, since its nonlinearity is unknown.
absl::StatusOr<Graph> GraphOfWeights(std::span<const NamedTensor> tensors,
                                     ResetForm reset = ResetForm::kAfter);

// If `config` lists layers, returns a graph of them from `x` to `y`. They must use all of
// `tensors`. Otherwise returns the graph of one stack, as above. Tensors that are the same view of
// the same memory are tied, and it is enough to use one of them.
absl::StatusOr<Graph> GraphOfStateDict(std::span<const NamedTensor> tensors,
                                       const ModelConfig& config);

// Fails if `tensors`, which may share memory, would be far larger than their file once each is
// copied.
absl::Status CheckSizeOfTiedWeights(std::span<const NamedTensor> tensors, size_t file_bytes);

// Whether a tensor is one that a trained model multiplies by, and so is not all zeros.
bool IsWeightOfStateDict(const std::string& name, int rank);

// Returns a draft of model.json, guessed from the shapes of `tensors`, for an error message. It
// does not load until the user has replaced each "CHOOSE: ..." in it. The result is empty unless
// the tensors belong to a recurrent layer and at least one other layer.
std::string GuessModelConfig(std::span<const NamedTensor> tensors);

}  // namespace gruve

#endif  // GRUVE_IMPORT_STATE_DICT_H_
