#include "gruve/graph/simplify.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "gruve/graph/operator.h"
#include "gruve/graph/ops/activation.h"
#include "gruve/graph/planner.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// Each Fuse function tries to make `producer` also do the work of `reader`, the only node that
// reads its output. It returns whether it did.

bool FuseBias(const Graph& graph, Node& producer, const Node& reader, size_t operand) {
  if (producer.op != "MatMul" || producer.input(2) != kNoValue || reader.op != "Add") return false;
  const ValueId bias_id = reader.inputs[1 - operand];
  const Tensor* matrix = graph.ConstantOf(producer.inputs[1]);
  const Tensor* bias = graph.ConstantOf(bias_id);
  if (matrix == nullptr || matrix->rank() != 2 || bias == nullptr ||
      bias->shape() != Shape{matrix->size(1)}) {
    return false;
  }
  producer.inputs.resize(3);
  producer.inputs[2] = bias_id;
  return true;
}

// Returns the elements of `value` if it is a packed float32 constant, and otherwise nothing.
std::span<const float> FloatsOf(const Graph& graph, ValueId value) {
  const Tensor* tensor = graph.ConstantOf(value);
  const bool fits =
      tensor != nullptr && tensor->type() == DataType::kFloat32 && tensor->dims().IsFullyPacked();
  return fits ? tensor->values<const float>() : std::span<const float>();
}

// Folds a batch normalization into the filter and the bias of the convolution before it.
bool FuseBatchNorm(Graph& graph, const std::vector<int>& use_counts, Node& conv, const Node& norm) {
  const bool transposed = conv.op == "ConvTranspose";
  if ((conv.op != "Conv" && !transposed) || norm.op != "BatchNormalization" ||
      norm.attributes.Int("training_mode", 0) != 0 || norm.attributes.Int("spatial", 1) != 1 ||
      std::ranges::count(norm.outputs, kNoValue) + 1 != std::ssize(norm.outputs) ||
      norm.outputs[0] == kNoValue) {
    return false;
  }
  // A shared filter would have to be kept once for each of its readers.
  if (FloatsOf(graph, conv.inputs[1]).empty() || use_counts[conv.inputs[1]] != 1) return false;
  const Tensor given = graph.constants[conv.inputs[1]];
  const int64_t groups = conv.attributes.Int("group", 1);
  if (given.rank() < 3 || groups < 1 || given.size(0) % groups != 0) return false;
  const int64_t channels = transposed ? given.size(1) * groups : given.size(0);
  const auto fits = [&](ValueId id) {
    return !FloatsOf(graph, id).empty() && graph.constants[id].shape() == Shape{channels};
  };
  const bool has_bias = conv.input(2) != kNoValue;
  if (!std::ranges::all_of(std::span(norm.inputs).subspan(1), fits) ||
      (has_bias && !fits(conv.inputs[2]))) {
    return false;
  }
  const absl::StatusOr<Tensor> filter = CopyOf(given);
  const absl::StatusOr<Tensor> bias = Tensor::Allocate(DataType::kFloat32, {channels});
  if (!filter.ok() || !bias.ok()) return false;

  std::vector<double> factors(channels);
  const double epsilon = norm.attributes.Float("epsilon", 1e-5F);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const auto of = [&](ValueId id) -> double { return FloatsOf(graph, id)[channel]; };
    factors[channel] = of(norm.inputs[1]) / std::sqrt(of(norm.inputs[4]) + epsilon);
    const double centred = (has_bias ? of(conv.inputs[2]) : 0) - of(norm.inputs[3]);
    bias->data<float>()[channel] =
        static_cast<float>(centred * factors[channel] + of(norm.inputs[2]));
  }
  const int64_t taps = given.dims().CountBetween(2, given.rank());
  int64_t index = 0;
  for (float& weight : filter->values<float>()) {
    const int64_t outer = index / taps / given.size(1);
    const int64_t inner = index++ / taps % given.size(1);
    const int64_t channel =
        transposed ? outer / (given.size(0) / groups) * given.size(1) + inner : outer;
    weight = static_cast<float>(weight * factors[channel]);
  }
  graph.constants[conv.inputs[1]] = *filter;
  conv.inputs.resize(3);
  conv.inputs[2] = graph.AddConstant(*bias);
  return true;
}

// A PRelu with one slope is a LeakyRelu, unless the slope might add axes to its input.
std::optional<Activation> AsLeakyRelu(const Graph& graph, const Node& producer,
                                      const Node& reader) {
  if (reader.op != "PRelu" || FloatsOf(graph, reader.inputs[1]).size() != 1) return std::nullopt;
  const Tensor* filter =
      producer.op.starts_with("Conv") ? graph.ConstantOf(producer.input(1)) : nullptr;
  if (graph.constants[reader.inputs[1]].rank() > (filter != nullptr ? filter->rank() : 0)) {
    return std::nullopt;
  }
  return Activation{Activation::Kind::kLeakyRelu, FloatsOf(graph, reader.inputs[1])[0]};
}

bool FuseActivation(const Graph& graph, Node& producer, const Node& reader) {
  std::optional<Activation> activation = ActivationOf(reader);
  if (!activation) activation = AsLeakyRelu(graph, producer, reader);
  if (!activation || !FindOperator(producer.op)->fuses_activation) return false;
  producer.activation = *activation;
  return true;
}

// If `node` reads only constants, makes its outputs constants, and leaves the node for Prune.
absl::Status FoldIfConstant(Graph& graph, Node& node, Planner& planner) {
  const auto is_known = [&](ValueId id) { return id == kNoValue || graph.ConstantOf(id); };
  if (!std::ranges::all_of(node.inputs, is_known)) return absl::OkStatus();
  std::vector<Value> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) {
    inputs.push_back(id == kNoValue ? Value() : Value::Constant(graph.constants[id]));
  }
  GRUVE_ASSIGN_OR_RETURN(auto outputs, planner.AddNode(node, std::move(inputs)));
  for (size_t index = 0; index < outputs.size(); ++index) {
    if (node.outputs[index] == kNoValue) continue;
    // Materialise broadcasts, so that their full size counts against the folding limit.
    GRUVE_ASSIGN_OR_RETURN(outputs[index], planner.Packed(outputs[index], outputs[index].type));
  }
  for (size_t index = 0; index < outputs.size(); ++index) {
    const ValueId id = node.outputs[index];
    if (id != kNoValue) graph.constants[id] = outputs[index].constant();
  }
  node.outputs.clear();
  return absl::OkStatus();
}

// Moves the constants that the branches of each If capture into them, and folds those branches. A
// weight that a branch rearranges or dequantises is then packed once, and not for every plan.
// NOLINTNEXTLINE(misc-no-recursion): the readers limit the depth of subgraphs.
void FoldBranches(Graph& graph, Planner& planner) {
  using Subgraph = std::shared_ptr<const Graph>;
  for (Node& node : graph.nodes) {
    if (node.op != "If" || node.outputs.empty()) continue;
    const Subgraph* const yes = node.attributes.Get<Subgraph>("then_branch");
    const Subgraph* const no = node.attributes.Get<Subgraph>("else_branch");
    // Planning reports a malformed node.
    if (yes == nullptr || *yes == nullptr || no == nullptr || *no == nullptr ||
        node.inputs.size() != 1 + (*yes)->inputs.size() + (*no)->inputs.size()) {
      continue;
    }
    const std::vector<ValueId> given = node.inputs;
    auto captured = given.begin() + 1;
    node.inputs.resize(1);
    for (const char* name : {"then_branch", "else_branch"}) {
      Graph branch = **node.attributes.Get<Subgraph>(name);
      for (Port& port : std::exchange(branch.inputs, {})) {
        const ValueId outer = *captured++;
        if (const Tensor* constant = graph.ConstantOf(outer)) {
          branch.constants[port.value] = *constant;
        } else {
          node.inputs.push_back(outer);
          branch.inputs.push_back(std::move(port));
        }
      }
      for (Node& inner : branch.nodes) {
        // An operator may do much work before it finds that the limit has been passed.
        if (planner.is_over_folding_limit()) break;
        // A node that fails stays in the branch, and is an error only if the branch is taken.
        FoldIfConstant(branch, inner, planner).IgnoreError();
      }
      FoldBranches(branch, planner);
      Prune(branch);
      node.attributes.Set(name, std::make_shared<const Graph>(std::move(branch)));
    }
  }
}

}  // namespace

void Prune(Graph& graph) {
  std::vector<bool> needed(graph.constants.size());
  for (const Port& output : graph.outputs) needed[output.value] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (ValueId& output : node->outputs) {
      if (output != kNoValue && !needed[output]) output = kNoValue;
    }
    if (std::ranges::count(node->outputs, kNoValue) == std::ssize(node->outputs)) {
      node->outputs.clear();
      continue;
    }
    for (const ValueId input : node->inputs) {
      if (input != kNoValue) needed[input] = true;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
  for (size_t value = 0; value < needed.size(); ++value) {
    if (needed[value]) continue;
    graph.constants[value] = {};
    graph.released_weights.erase(static_cast<ValueId>(value));
  }
}

absl::Status FoldConstants(Graph& graph) {
  PackedWeights unshared;
  Planner planner(unshared, /*tracing=*/false);
  for (Node& node : graph.nodes) GRUVE_RETURN_IF_ERROR(FoldIfConstant(graph, node, planner));
  FoldBranches(graph, planner);
  Prune(graph);
  return absl::OkStatus();
}

std::vector<bool> FindShapeInputs(const Graph& graph) {
  std::vector<bool> decides(graph.constants.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const Operator& op = *FindOperator(node->op);
    const bool feeds_a_shape =
        !op.reads_shape_only && std::ranges::any_of(node->outputs, [&](ValueId output) {
          return output != kNoValue && decides[output];
        });
    for (size_t index = 0; index < node->inputs.size(); ++index) {
      const ValueId input = node->inputs[index];
      if (input != kNoValue && (feeds_a_shape || op.shape_inputs.Contains(index)))
        decides[input] = true;
    }
  }
  std::vector<bool> by_input;
  for (const Port& input : graph.inputs) by_input.push_back(decides[input.value]);
  return by_input;
}

void Fuse(Graph& graph) {
  std::vector<int> producers = graph.Producers();
  const std::vector<int> use_counts = graph.UseCounts();
  for (Node& reader : graph.nodes) {
    for (size_t operand = 0; operand < reader.inputs.size(); ++operand) {
      const ValueId value = reader.inputs[operand];
      if (value == kNoValue || producers[value] < 0 || use_counts[value] != 1) continue;
      Node& producer = graph.nodes[producers[value]];
      if (producer.activation != Activation()) continue;
      if (FuseBias(graph, producer, reader, operand) ||
          FuseBatchNorm(graph, use_counts, producer, reader) ||
          FuseActivation(graph, producer, reader)) {
        producer.outputs[0] = reader.outputs[0];
        producers[reader.outputs[0]] = producers[value];
        reader.outputs.clear();
        break;
      }
    }
  }
  Prune(graph);
}

}  // namespace gruve
