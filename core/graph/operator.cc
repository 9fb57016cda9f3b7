#include "gruve/graph/operator.h"

#include <map>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/graph/subgraphs.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

absl::Status CheckOperands(const Node& node, const Operator& op) {
  const int count = static_cast<int>(node.inputs.size());
  if (count > op.max_inputs) {
    return Malformed("it has ", count, " inputs, expected at most ", op.max_inputs);
  }
  const int required = op.max_inputs == Operator::kAny ? count : 0;
  for (int index = 0; index < std::max(op.min_inputs, required); ++index) {
    if (node.input(index) == kNoValue) return Malformed("its input ", index, " is missing");
  }
  if (std::ssize(node.outputs) > op.max_outputs) {
    return Malformed("it has ", node.outputs.size(), " outputs, expected at most ", op.max_outputs);
  }
  return absl::OkStatus();
}

// Returns an error phrase for each attribute of `node` that `op` does not take.
std::vector<std::string> UnknownAttributes(const Node& node, const Operator& op) {
  const std::string known = absl::StrCat(" ", op.attributes);
  std::vector<std::string> unknown;
  for (const auto& [name, setting] : node.attributes.entries()) {
    const std::string entry = absl::StrCat(" ", name, ":");
    if (absl::StrContains(known, entry + Attributes::kTypeLetters[setting.index()])) continue;
    unknown.push_back(absl::StrCat("attribute ", Quoted(name), " of ", node.op,
                                   absl::StrContains(known, entry) ? " with that type" : ""));
  }
  return unknown;
}

// Returns the nodes of `graph`, and then those of its subgraphs.
std::vector<const Node*> NodesWithin(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Graph* holder : GraphAndSubgraphs(graph)) {
    for (const Node& node : holder->nodes) nodes.push_back(&node);
  }
  return nodes;
}

std::map<std::string_view, const Operator*>& OperatorsByName() {
  static auto* const by_name = [] {
    auto* table = new std::map<std::string_view, const Operator*>;
#define GRUVE_LIST_OPERATORS(file) file,
    for (const auto file : {GRUVE_FOR_EACH_OPERATOR_FILE(GRUVE_LIST_OPERATORS)}) {
      for (const Operator& op : file) table->emplace(op.name, &op);
    }
#undef GRUVE_LIST_OPERATORS
    return table;
  }();
  return *by_name;
}

}  // namespace

const Operator* FindOperator(std::string_view name) {
  const auto found = OperatorsByName().find(name);
  return found == OperatorsByName().end() ? nullptr : found->second;
}

void RegisterOperatorForTesting(const Operator& op) { OperatorsByName().emplace(op.name, &op); }

std::string RecurrentLayerName(const Graph& graph, int index) {
  const Node& node = graph.nodes[index];
  return absl::StrCat(Piece(RecurrenceOf(node)->name_prefix),
                      std::ranges::count(std::span(graph.nodes).first(index), node.op, &Node::op));
}

absl::Status CheckGraph(const Graph& graph) {
  constexpr size_t kMaxNamed = 40;
  // Maps each unsupported feature to the first node that needs it.
  std::map<std::string, const Node*> unsupported;
  absl::Status malformed;
  for (const Node* listed : NodesWithin(graph)) {
    const Node& node = *listed;
    const Operator* op = FindOperator(node.op);
    if (op == nullptr) {
      unsupported.emplace("operator " + Quoted(node.op), &node);
      continue;
    }
    for (std::string& what : UnknownAttributes(node, *op)) unsupported.emplace(what, &node);
    if (malformed.ok()) malformed = Within(node.Describe(), CheckOperands(node, *op));
  }
  if (unsupported.empty()) return malformed;

  std::vector<std::string> parts;
  for (const auto& [what, node] : unsupported) {
    if (parts.size() == kMaxNamed) {
      parts.push_back(absl::StrCat("and ", unsupported.size() - kMaxNamed, " more"));
      break;
    }
    parts.push_back(node->name.empty() ? what : what + " (node " + Quoted(node->name) + ")");
  }
  return Unsupported("unsupported: ", absl::StrJoin(parts, ", "));
}

}  // namespace gruve
