// The facts that each operator declares. Passes over a graph ask for these instead of testing an
// operator's name. ops/table.h lists the files that define the operators.

#ifndef GRUVE_GRAPH_OPERATOR_H_
#define GRUVE_GRAPH_OPERATOR_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/status/status.h"
#include "gruve/graph/graph.h"
#include "gruve/graph/summary.h"

namespace gruve {

class OpContext;
class Planner;

// A set of a node's inputs, by index. Index 31 also stands for every later one.
class InputSet {
 public:
  constexpr InputSet(std::initializer_list<int> inputs = {}) {
    for (const int input : inputs) bits_ |= 1U << input;
  }
  static constexpr InputSet All() {
    InputSet all;
    all.bits_ = ~0U;
    return all;
  }
  bool Contains(size_t input) const { return (bits_ >> std::min<size_t>(input, 31) & 1) != 0; }

 private:
  uint32_t bits_ = 0;
};

// One state of a recurrent operator: float32 [directions,batch,size], with the first two axes
// swapped if the node is batch-major. It starts at zero if its input is left out.
struct RecurrentState {
  int initial_input = 0;
  int final_output = 0;
  // The end of the state's name, such as "_c". It may be empty if there is only one state.
  std::string_view name_suffix;
};

// What the passes need to know about a recurrent operator.
struct Recurrence {
  // The start of the names of its layers and states. Stored sessions depend on those names.
  std::string_view name_prefix;
  // The input that it runs along, which is [time,batch,features] unless the node is batch-major.
  int sequence_input = 0;
  // The first state is the one that the operator also outputs for every frame.
  std::span<const RecurrentState> states;
  // Describes a node, apart from its name. It packs constant weights, and so checks them at load.
  absl::StatusOr<LayerSummary> (*summarize)(const Graph&, const Node&, PackedWeights&) = nullptr;
  // A bool input, shaped like the first two axes of the sequence, that is false for frames to skip.
  std::optional<int> mask_input;

  bool IsFinalState(int output) const {
    return std::ranges::count(states, output, &RecurrentState::final_output) > 0;
  }
};

struct Operator {
  static constexpr int kAny = 1 << 16;

  const char* name = "";
  // Sets the outputs for the current input shapes, and emits the kernels that compute them.
  absl::Status (*plan)(OpContext&) = nullptr;
  // The first `min_inputs` inputs are required. If `max_inputs` is kAny, none may be left out.
  int min_inputs = 1;
  int max_inputs = 1;
  // Lists each attribute and its type, as in "axis:i perm:I"; see Attributes::kTypeLetters. A node
  // with any other attribute is refused.
  const char* attributes = "";
  // The inputs whose elements decide a shape. OpContext::Ints can read them while planning.
  InputSet shape_inputs = {};
  // For an operator that only moves elements: the inputs whose elements reach its outputs.
  // Explicit state may pass through these.
  InputSet moved_inputs = {};
  // The inputs that are read only inside OpContext::PackOnce, by every plan of a node that calls it
  // in any plan. Large ones are freed once they are packed.
  InputSet packed_inputs = {};
  int max_outputs = 1;
  bool fuses_activation = false;
  bool reads_shape_only = false;
  // Whether its shape inputs say how to pad, cut or resize, and it obeys Node::prepared_axis.
  bool changes_sizes = false;
  const Recurrence* recurrence = nullptr;
  // Replaces `plan` for an operator that plans the nodes of its subgraphs.
  absl::Status (*plan_subgraphs)(OpContext&, Planner&) = nullptr;
};

// Returns null if no operator has that name.
const Operator* FindOperator(std::string_view name);

// Adds `op`, which must never be destroyed, to the table. No other thread may be using a graph.
void RegisterOperatorForTesting(const Operator& op);

// Checks each node's operator, operands and attributes, and names all that is unsupported at once.
// The rest of this library takes only graphs that have passed.
absl::Status CheckGraph(const Graph& graph);

// Returns null unless the node's operator is recurrent.
inline const Recurrence* RecurrenceOf(const Node& node) {
  return FindOperator(node.op)->recurrence;
}

inline bool IsLoop(const Node& node) { return node.op == "Loop" || node.op == "Scan"; }

// Returns the time axis of a recurrent node's sequence input: 1 if it is batch-major, otherwise 0.
inline int RecurrentTimeAxis(const Node& node) {
  return node.attributes.Int("layout", 0) != 0 ? 1 : 0;
}

// Returns the name of the recurrent layer at graph.nodes[index]: its operator's name_prefix, and
// the number of earlier nodes of that operator. A state's name is this and its name_suffix.
std::string RecurrentLayerName(const Graph& graph, int index);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPERATOR_H_
