// Reads the attributes and weights of a GRU, LSTM or RNN node, and packs them for the engines.

#ifndef GRUVE_GRAPH_OPS_RECURRENT_SPEC_H_
#define GRUVE_GRAPH_OPS_RECURRENT_SPEC_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gruve/graph/graph.h"
#include "gruve/recurrent/engines.h"

namespace gruve {

// The operands that all three operators have, as in ONNX.
enum CellInput { kCellX, kCellW, kCellR, kCellBias, kCellLengths, kCellInitialState };
enum CellOutput { kCellY, kCellFinalState, kLstmFinalCell };
// An LSTM's further inputs are ONNX's two, the mask, and PyTorch's projection [D,P,H].
enum LstmOperand { kLstmInitialCell = 6, kLstmPeepholes, kLstmMask, kLstmProjection };
// An index past every input. It stands for an input that an operator does not have.
constexpr int kNoCellInput = 16;

// What one direction of a node computes.
struct DirectionSpec {
  std::span<const Activation> activations;
  std::optional<float> clip;
  GateWeights weights;  // The gates are in ONNX's order.
};

// What differs between the operators.
struct CellOperator {
  int64_t gates;
  std::span<const Activation> default_activations;  // For one direction.
  absl::StatusOr<CellDefinition> (*define)(const Attributes& attributes, DirectionSpec direction);
  // The rest are indices of inputs. The mask, which ONNX lacks, is a bool [T,B] of the frames to
  // take.
  int mask = kCellInitialState + 1;
  int initial_cell = kNoCellInput;
  int peepholes = kNoCellInput;
  int projection = kNoCellInput;

  bool has_cell_state() const { return initial_cell != kNoCellInput; }
};

extern const CellOperator kGruOperator;
extern const CellOperator kLstmOperator;
extern const CellOperator kRnnOperator;

// A node's weights, or their shapes. Only `w` and `r` are required.
template <typename T>
struct NodeWeights {
  T w, r, bias, peepholes, projection;
};

// Calls `get` with the input index of each weight, and returns the results.
template <typename Get>
auto MapNodeWeights(const CellOperator& op, const Get& get) {
  return NodeWeights<decltype(get(0))>{get(kCellW), get(kCellR), get(kCellBias), get(op.peepholes),
                                       get(op.projection)};
}

// What Y holds at a masked frame. The attribute "masked_output", which ONNX lacks, names it.
enum class MaskedOutput : uint8_t {
  kZero,
  kState,
  // Y is zero until the first unmasked frame, and then holds the state.
  kPrevious,
};

// A node's attributes and sizes, once they have been checked.
struct RecurrentSpec {
  // "forward", "reverse" or "bidirectional".
  std::string direction;
  int64_t directions = 1;
  // Whether the batch is the first axis of X, Y and the states.
  bool batch_major = false;
  MaskedOutput masked_output = MaskedOutput::kZero;
  CellShape shape;
  std::vector<Activation> activations;  // Those of each direction in turn.
  std::optional<float> clip;

  bool RunsBackward(size_t index) const { return direction == "reverse" || index == 1; }
};

// One layer for each direction.
using DirectionLayers = std::vector<std::unique_ptr<const RecurrentLayer>>;

// Reads the node's attributes, and checks them against the shapes of its weights.
absl::StatusOr<RecurrentSpec> ReadRecurrentSpec(const CellOperator& op, const Node& node,
                                                const NodeWeights<Dims>& weights);

// `weights` must be float32, and have the shapes that `spec` was read from.
absl::StatusOr<DirectionLayers> PackDirections(const CellOperator& op, const Attributes& attributes,
                                               const RecurrentSpec& spec,
                                               const NodeWeights<Tensor>& weights,
                                               const EngineOptions& options);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_RECURRENT_SPEC_H_
