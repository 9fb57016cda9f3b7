// The graph that every model file is imported to. Its operators mean what they mean in ONNX.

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

// An index into Graph::constants, which has an entry for every value.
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

  // The id is the same in every graph derived from this one, so that they share packed weights.
  int id = -1;
  // Fuse sets this if the operator can apply an activation to its own output.
  Activation activation;
  // Only step graphs set this. A stream's earlier frames have been joined to the front of the first
  // input on this axis, so the operator must leave out its own leading padding.
  std::optional<int> history_axis;
  // Only block graphs set this. The first input already has all the frames that the node reads on
  // this axis, so the operator must neither pad, cut nor resize it. A stride still applies.
  std::optional<int> prepared_axis;

  ValueId input(size_t index) const { return index < inputs.size() ? inputs[index] : kNoValue; }
  ValueId output(size_t index) const { return index < outputs.size() ? outputs[index] : kNoValue; }
  // Returns text such as `Conv node "encoder"`.
  std::string Describe() const;
};

struct Axis {
  static constexpr int64_t kFree = -1;

  int64_t size = kFree;
  // Free axes with the same name are meant to have the same size. The name may be empty.
  std::string name;

  bool is_free() const { return size == kFree; }
};

// An input or output of a graph.
struct Port {
  enum class IfOmitted : uint8_t { kRefuse, kZeros, kAbsent };

  std::string name;
  ValueId value = kNoValue;
  DataType type = DataType::kFloat32;
  // The declared axes, if any. They are checked for inputs, and not trusted for outputs.
  std::optional<std::vector<Axis>> axes;
  IfOmitted if_omitted = IfOmitted::kRefuse;
  // If this is defined, a plan takes it as a constant in place of an absent input.
  Tensor default_value;

  // Returns text such as "[time,batch,34]".
  std::string DescribeAxes() const;
};

// A graph is plain data. A node comes after those that it reads, and each value is written once.
struct Graph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Node> nodes;
  // For each value, its elements. The tensor is undefined for an input or a computed value.
  std::vector<Tensor> constants;
  // The type and shape of each weight that now exists only in packed form. ConstantOf gives null
  // for these, and a plan that would read the elements of one fails.
  std::map<ValueId, std::pair<DataType, Dims>> released_weights;
  // Warnings about things in the file that look wrong, but do not stop it running.
  std::vector<std::string> warnings;
  // What the file says about itself, by key.
  std::map<std::string, std::string> metadata;
  // Whether a constant, such as the 1e-40 in log(x + 1e-40), must not be flushed to zero.
  bool needs_denormals = false;
  // Whether the model runs only whole sequences, whose bits then need not match those of any steps.
  bool has_no_sessions = false;
  int next_node_id = 0;

  ValueId AddValue() { return AddConstant({}); }
  ValueId AddConstant(Tensor tensor);
  ValueId AddInts(const Shape& values);
  ValueId AddInput(Port port);
  // Gives `node` its id. The reference lasts until the next node is added.
  Node& AddNode(Node node);
  // Adds a node with one new output, and returns that.
  ValueId Apply(std::string op, std::vector<ValueId> operands, Attributes attributes = {});

  // Returns null unless `value` is a constant.
  const Tensor* ConstantOf(ValueId value) const;
  // For each value, the index of the node that writes it, or -1.
  std::vector<int> Producers() const;
  // For each value, how often nodes and outputs read it.
  std::vector<int> UseCounts() const;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_GRAPH_H_
