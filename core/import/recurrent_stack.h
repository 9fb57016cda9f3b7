// Reads the weights of a stack of GRU, LSTM or RNN layers, and adds the stack to a graph. The
// weights are named as in torch.nn, or for a GRU as six matrices per layer (W_ir, W_hr and so on).

#ifndef GRUVE_IMPORT_RECURRENT_STACK_H_
#define GRUVE_IMPORT_RECURRENT_STACK_H_

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"

namespace gruve {

// How PyTorch stores one kind of cell.
struct TorchCell {
  // The name of the module in torch.nn, which is also that of the operator.
  std::string_view name;
  int gate_count = 0;
  // For each gate in the operator's order, its index in PyTorch's.
  std::array<int, 4> torch_gate_index = {};
  // One letter for each state: the hidden state, and for an LSTM the cell state.
  std::string_view states;
};

inline constexpr TorchCell kTorchGru = {"GRU", 3, {1, 0, 2}, "h"};
inline constexpr TorchCell kTorchLstm = {"LSTM", 4, {0, 3, 1, 2}, "hc"};
inline constexpr TorchCell kTorchRnn = {"RNN", 1, {0}, "h"};

// Returns the cell called `name`, or null.
const TorchCell* FindTorchCell(std::string_view name);

// Returns the module's prefix in the name of a recurrent weight, such as "encoder.rnn.". Returns
// nothing if `name` is not such a weight.
std::optional<std::string> RecurrentWeightPrefix(const std::string& name);

// Returns the cell that the shapes of the weights with `prefix` show, or `fallback` if they show
// none.
const TorchCell& CellOfWeights(std::span<const NamedTensor> tensors, const std::string& prefix,
                               const TorchCell& fallback = kTorchGru);

struct RecurrentStack {
  // The weights as the cell's node takes them. The last two may be undefined.
  struct Layer {
    Tensor w;
    Tensor r;
    Tensor bias;
    Tensor projection;
  };

  const TorchCell* cell = nullptr;
  std::vector<Layer> layers;
  int64_t input_size = 0;
  int64_t hidden_size = 0;
  // The size of the hidden state and of one direction's output. It is hidden_size unless an LSTM
  // has a projection.
  int64_t output_size = 0;
  int64_t directions = 1;
  // What the weights do not show: where a GRU applies its reset gate, and an RNN's activation.
  bool resets_before = false;
  bool uses_relu = false;
};

// Copies the stack whose tensors have `prefix`.
absl::StatusOr<RecurrentStack> ReadRecurrentStack(std::span<const NamedTensor> tensors,
                                                  const std::string& prefix, const TorchCell& cell);

struct RecurrentStackOutputs {
  // [T,B,D·output_size]
  ValueId y = kNoValue;
  // [L·D,B,size] for each of the cell's states.
  std::vector<ValueId> final_states;
};

// `x` is [T,B,I]. `initial_states` is empty, or like the final ones. `lengths` [B] may be kNoValue.
RecurrentStackOutputs AddRecurrentStack(Graph& graph, const RecurrentStack& stack, ValueId x,
                                        std::span<const ValueId> initial_states, ValueId lengths);

}  // namespace gruve

#endif  // GRUVE_IMPORT_RECURRENT_STACK_H_
