// If and Loop, which are resolved while planning: the branch that is taken, or each iteration in
// turn, becomes part of the plan. So their conditions may depend on shapes, but not on data.

#include <algorithm>

#include "gruve/graph/ops/table.h"
#include "gruve/graph/planner.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

constexpr int64_t kMaxLoopIterations = 1 << 16;

absl::StatusOr<const Graph*> SubgraphOf(const Node& node, std::string_view name) {
  const auto* graph = node.attributes.Get<std::shared_ptr<const Graph>>(name);
  if (graph == nullptr || *graph == nullptr) return Malformed("its ", Piece(name), " is missing");
  return graph->get();
}

absl::StatusOr<std::vector<Value>> PlanSubgraph(Planner& planner, const Graph& graph,
                                                std::span<const Value> inputs) {
  std::vector<Value> values(graph.constants.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!inputs[index].is_present()) return Unsupported("an input of its subgraph is left out");
    values[graph.inputs[index].value] = inputs[index];
  }
  GRUVE_RETURN_IF_ERROR(planner.AddGraph(graph, values));
  std::vector<Value> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Port& port : graph.outputs) outputs.push_back(values[port.value]);
  return outputs;
}

absl::StatusOr<int64_t> ConstantScalar(const Value& value, DataType type, const char* what) {
  if (value.type != type || value.element_count() != 1) {
    return Invalid(what, " is ", value.Describe(), ", expected one ", TypeName(type));
  }
  if (!value.is_constant()) return Unsupported(what, " depends on the data, which is unsupported");
  const Tensor tensor = value.constant();
  return type == DataType::kBool ? *tensor.data<uint8_t>() : *tensor.data<int64_t>();
}

// Returns whether a branch only drops axes of size 1 from the one value that it captures.
bool OnlySqueezes(const Graph& branch) {
  if (branch.inputs.size() != 1 || branch.outputs.size() != 1) return false;
  ValueId value = branch.inputs[0].value;
  for (const Node& node : branch.nodes) {
    if ((node.op != "Squeeze" && node.op != "Identity") || node.input(0) != value) return false;
    value = node.output(0);
  }
  return value == branch.outputs[0].value;
}

// The inputs are the condition, what the then_branch captures, and what the else_branch does.
absl::Status PlanIf(OpContext& context, Planner& planner) {
  const Node& node = context.node();
  GRUVE_ASSIGN_OR_RETURN(const Graph* const yes, SubgraphOf(node, "then_branch"));
  GRUVE_ASSIGN_OR_RETURN(const Graph* const no, SubgraphOf(node, "else_branch"));
  if (node.inputs.size() != 1 + yes->inputs.size() + no->inputs.size() ||
      yes->outputs.size() != node.outputs.size() || no->outputs.size() != node.outputs.size()) {
    return Malformed("its branches do not match its inputs and outputs");
  }
  GRUVE_ASSIGN_OR_RETURN(const int64_t holds,
                         ConstantScalar(context.input(0), DataType::kBool, "its condition"));
  const Graph& branch = holds != 0 ? *yes : *no;
  const int first = 1 + static_cast<int>(holds != 0 ? 0 : yes->inputs.size());
  GRUVE_ASSIGN_OR_RETURN(
      const std::vector<Value> outputs,
      PlanSubgraph(planner, branch, {&context.input(first), branch.inputs.size()}));
  for (int index = 0; index < std::ssize(outputs); ++index) {
    GRUVE_RETURN_IF_ERROR(context.SetOutput(index, outputs[index]));
  }
  // This is how PyTorch writes squeeze(dim).
  if (OnlySqueezes(*yes) && OnlySqueezes(*no) && node.inputs[1] == node.inputs[2]) {
    context.DeclareAxis({.input = 1, .kind = AxisUse::Kind::kReshape});
    context.DeclareAxis({.input = 2, .kind = AxisUse::Kind::kReshape});
  }
  return absl::OkStatus();
}

absl::StatusOr<Value> StackIterations(Planner& planner, std::vector<Value> parts) {
  if (parts.empty()) return Invalid("it runs no iteration, so its outputs have no known shape");
  for (Value& part : parts) part.dims = part.dims.By(1, 0);
  const Node join = {
      .op = "Concat", .name = "iterations", .outputs = {0}, .attributes = {{"axis", int64_t{0}}}};
  GRUVE_ASSIGN_OR_RETURN(std::vector<Value> joined, planner.AddNode(join, std::move(parts)));
  return joined[0];
}

// The inputs of the node and of its body line up: a count, a condition, the values that are
// carried from one iteration to the next, and last those that the body captures.
absl::Status PlanLoop(OpContext& context, Planner& planner) {
  const Node& node = context.node();
  GRUVE_ASSIGN_OR_RETURN(const Graph* const body, SubgraphOf(node, "body"));
  const int64_t captured = node.attributes.Int("captured", 0);
  if (captured < 0 || captured > context.input_count() - 2 ||
      body->inputs.size() != node.inputs.size() ||
      body->outputs.size() != node.outputs.size() + 1 ||
      context.input_count() - 2 - captured > std::ssize(node.outputs)) {
    return Malformed("its body does not match its inputs and outputs");
  }
  const int carried = context.input_count() - 2 - static_cast<int>(captured);
  int64_t count = kMaxLoopIterations + 1;
  if (context.input(0).is_present()) {
    GRUVE_ASSIGN_OR_RETURN(count, ConstantScalar(context.input(0), DataType::kInt64, "its count"));
  }
  std::vector<Value> inputs(&context.input(0), &context.input(0) + context.input_count());
  const bool has_condition = inputs[1].is_present();
  GRUVE_ASSIGN_OR_RETURN(const Tensor always, Ones({}, DataType::kBool));
  if (!has_condition) inputs[1] = Value::Constant(always);

  std::vector<std::vector<Value>> scans(node.outputs.size() - carried);
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    GRUVE_ASSIGN_OR_RETURN(const int64_t goes_on,
                           ConstantScalar(inputs[1], DataType::kBool, "its condition"));
    // The standard and ONNX Runtime disagree on whether this ends the loop.
    if (goes_on == 0 && !has_condition) {
      return Unsupported("its body stops it, though it is given no condition");
    }
    if (goes_on == 0) break;
    if (iteration == kMaxLoopIterations) {
      return TooLarge("it runs more than the limit of ", kMaxLoopIterations, " iterations");
    }
    GRUVE_ASSIGN_OR_RETURN(const Tensor number, CreateInts({}, {iteration}));
    inputs[0] = Value::Constant(number);
    // A loop-carried value may change, so it must not be packed as a weight.
    for (int index = 0; index < carried; ++index) inputs[2 + index].is_weight = false;
    GRUVE_ASSIGN_OR_RETURN(const std::vector<Value> outputs, PlanSubgraph(planner, *body, inputs));
    std::copy_n(outputs.begin(), 1 + carried, inputs.begin() + 1);
    for (size_t scan = 0; scan < scans.size(); ++scan) {
      scans[scan].push_back(outputs[1 + carried + scan]);
    }
  }
  for (int index = 0; index < std::ssize(node.outputs); ++index) {
    if (!context.WantsOutput(index)) continue;
    GRUVE_ASSIGN_OR_RETURN(const Value output,
                           index < carried
                               ? inputs[2 + index]
                               : StackIterations(planner, std::move(scans[index - carried])));
    GRUVE_RETURN_IF_ERROR(context.SetOutput(index, output));
  }
  return absl::OkStatus();
}

}  // namespace

constexpr std::initializer_list<Operator> kControlOperators = {
    {.name = "If",
     .max_inputs = Operator::kAny,
     .attributes = "then_branch:g else_branch:g",
     .shape_inputs = {0},
     .max_outputs = Operator::kAny,
     .plan_subgraphs = PlanIf},
    {.name = "Loop",
     .min_inputs = 0,
     // This is not kAny, since the first two inputs may be left out.
     .max_inputs = Operator::kAny - 1,
     .attributes = "body:g captured:i",
     .shape_inputs = {0, 1},
     .max_outputs = Operator::kAny,
     .plan_subgraphs = PlanLoop},
};

}  // namespace gruve
