#include "gruve/graph/graph.h"

#include <utility>

#include "gruve/tensor/make.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Quotes a name from a file only if it has characters that need escaping.
std::string QuotedIfNeeded(const std::string& name) {
  std::string quoted = Quoted(name);
  return quoted.size() == name.size() + 2 ? name : quoted;
}

}  // namespace

std::string Node::Describe() const {
  return absl::StrCat(QuotedIfNeeded(op), " node ",
                      name.empty() ? absl::StrCat("#", id) : Quoted(name));
}

std::string Port::DescribeAxes() const {
  if (!axes) return "any shape";
  std::string text = "[";
  for (const Axis& axis : *axes) {
    if (text.size() > 1) text += ',';
    if (axis.is_free()) {
      text += axis.name.empty() ? "?" : QuotedIfNeeded(axis.name);
    } else {
      absl::StrAppend(&text, axis.size);
    }
  }
  return text + "]";
}

ValueId Graph::AddConstant(Tensor tensor) {
  constants.push_back(std::move(tensor));
  return static_cast<ValueId>(constants.size()) - 1;
}

ValueId Graph::AddInts(const Shape& values) {
  return AddConstant(CreateInts({std::ssize(values)}, {values.begin(), values.end()}).value());
}

ValueId Graph::AddInput(Port port) {
  port.value = AddValue();
  return inputs.emplace_back(std::move(port)).value;
}

Node& Graph::AddNode(Node node) {
  node.id = next_node_id++;
  return nodes.emplace_back(std::move(node));
}

ValueId Graph::Apply(std::string op, std::vector<ValueId> operands, Attributes attributes) {
  const ValueId result = AddValue();
  AddNode({.op = std::move(op),
           .inputs = std::move(operands),
           .outputs = {result},
           .attributes = std::move(attributes)});
  return result;
}

const Tensor* Graph::ConstantOf(ValueId value) const {
  return value != kNoValue && constants[value].IsDefined() ? &constants[value] : nullptr;
}

std::vector<int> Graph::Producers() const {
  std::vector<int> producers(constants.size(), -1);
  for (int index = 0; index < std::ssize(nodes); ++index) {
    for (const ValueId value : nodes[index].outputs) {
      if (value != kNoValue) producers[value] = index;
    }
  }
  return producers;
}

std::vector<int> Graph::UseCounts() const {
  std::vector<int> counts(constants.size());
  for (const Node& node : nodes) {
    for (const ValueId value : node.inputs) {
      if (value != kNoValue) ++counts[value];
    }
  }
  for (const Port& output : outputs) ++counts[output.value];
  return counts;
}

}  // namespace gruve
