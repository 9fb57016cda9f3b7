// Reads the weights of a stack of GRU layers, and adds the stack to a graph. The weights are named
// as in torch.nn.GRU, or as six matrices per layer (W_ir, W_hr and so on).

#ifndef GRUVE_IMPORT_GRU_STACK_H_
#define GRUVE_IMPORT_GRU_STACK_H_

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"
#include "gruve/gru/cell.h"

namespace gruve {

// Returns the module's prefix in the name of a GRU weight, such as "encoder.rnn.". Returns nothing
// if `name` is not a GRU weight.
std::optional<std::string> GruWeightPrefix(const std::string& name);

struct GruStack {
  // W, R and B as a GRU node takes them. B is undefined if the layer has no biases.
  struct Layer {
    Tensor w;
    Tensor r;
    Tensor bias;
  };

  std::vector<Layer> layers;
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  int64_t directions = 1;
  ResetForm reset = ResetForm::kAfter;
};

// Copies the stack whose tensors have `prefix`.
absl::StatusOr<GruStack> ReadGruStack(std::span<const NamedTensor> tensors,
                                      const std::string& prefix);

struct GruStackOutputs {
  ValueId y;   // [T,B,D·H]
  ValueId hn;  // [L·D,B,H]
};

// `x` is [T,B,I]. `h0` [L·D,B,H] and `lengths` [B] may be kNoValue.
GruStackOutputs AddGruStack(Graph& graph, const GruStack& stack, ValueId x, ValueId h0,
                            ValueId lengths);

}  // namespace gruve

#endif  // GRUVE_IMPORT_GRU_STACK_H_
