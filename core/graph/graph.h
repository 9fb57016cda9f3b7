// The one form that every file format imports to. Its operators mean what they mean in ONNX.

#ifndef GRUVE_GRAPH_GRAPH_H_
#define GRUVE_GRAPH_GRAPH_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gruve/graph/attributes.h"
#include "gruve/tensor/activation.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

// Indexes Graph::constants.
using ValueId = int;
// An optional input or output of a node that is left out.
inline constexpr ValueId kNoValue = -1;

// The newest ONNX opset whose changes to the supported operators have been checked.
inline constexpr int kLatestOpset = 29;

struct Node {
  std::string op;
  std::string name;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
  int opset = kLatestOpset;

  // The same in every graph derived from this one, so that they share packed weights.
  int id = -1;
  // Set by fusion, for an operator that can apply it to its output.
  Activation activation;
  // Set in a step graph: a stream's history stands before the first input on this axis, in place
  // of the operator's own leading padding.
  std::optional<int> history_axis;

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
  ValueId output(size_t index) const { return index < outputs.size() ? outputs[index] : kNoValue; }
  // Such as `GRU node "encoder"`.
  std::string Describe() const;
};

struct Axis {
  static constexpr int64_t kFree = -1;

  int64_t size = kFree;
  // Free axes of one name are meant to have one size. It may be empty.
  std::string name;

  bool is_free() const { return size == kFree; }
};

// An input or output of a graph.
struct Port {
  enum class IfOmitted : uint8_t { kRefuse, kZeros, kAbsent };

  std::string name;
  ValueId value = kNoValue;
  DataType type = DataType::kFloat32;
  // As the file declares them, if it does. They bind an input; an output's are never trusted.
  std::optional<std::vector<Axis>> axes;
  IfOmitted if_omitted = IfOmitted::kRefuse;

  // Such as "[time,batch,34]".
  std::string DescribeAxes() const;
};

// Plain data. Nodes come after those that they read, and each value is written once.
struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;
  // One entry a value: its elements, or undefined if it is an input or is computed.
  std::vector<Tensor> constants;
  // The type and shape of each weight that now exists only in packed form. ConstantOf gives null
  // for these, and a plan that would read the elements of one fails.
  std::map<ValueId, std::pair<DataType, Dims>> released_weights;
  // What looks wrong in the file, though it runs.
  std::vector<std::string> warnings;
  // It has a constant such as the 1e-40 of log(x + 1e-40), which must not be flushed to zero.
  bool needs_denormals = false;
  int next_node_id = 0;

  ValueId AddValue() { return AddConstant({}); }
  ValueId AddConstant(Tensor tensor);
  // An int64 vector.
  ValueId AddInts(const Shape& values);
  ValueId AddInput(Port port);
  // Gives `node` its id. The reference lasts until the next node is added.
  Node& AddNode(Node node);
  // Adds a node with one new output, and returns that.
  ValueId Apply(std::string op, std::vector<ValueId> operands, Attributes attributes = {});

  // Null unless `value` is a constant.
  const Tensor* ConstantOf(ValueId value) const;
  // For each value, the index of the node that writes it, or -1.
  std::vector<int> Producers() const;
  // For each value, how often nodes and outputs read it.
  std::vector<int> UseCounts() const;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_GRAPH_H_
