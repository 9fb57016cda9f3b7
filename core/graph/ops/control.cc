// If, Loop and Scan, which are resolved while planning: the branch that is taken, or each iteration
// in turn, becomes part of the plan. So their conditions may depend on shapes, but not on data.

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

// Joins `parts` along a new axis.
absl::StatusOr<Value> StackIterations(Planner& planner, std::vector<Value> parts,
                                      int64_t given_axis = 0) {
  if (parts.empty()) return Invalid("it runs no iteration, so its outputs have no known shape");
  for (Value& part : parts) {
    GRUVE_ASSIGN_OR_RETURN(const int axis, ResolveAxis(given_axis, part.rank() + 1));
    part.dims = part.dims.Inserted(axis, 1, 0);
  }
  const Node join = {
      .op = "Concat", .name = "iterations", .outputs = {0}, .attributes = {{"axis", given_axis}}};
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

// The inputs of a Scan's body are the states, a frame of each sequence, and what it captures. Its
// outputs are the states, and a frame of each output sequence.
struct ScanSpec {
  const Graph* body = nullptr;
  int state_count = 0;
  // These have an entry for each sequence. A direction other than 0 is backward.
  Shape input_axes;
  Shape input_directions;
  Shape output_axes;
  Shape output_directions;
};

absl::StatusOr<ScanSpec> ReadScanSpec(const Node& node, int64_t input_count) {
  GRUVE_ASSIGN_OR_RETURN(const Graph* const body, SubgraphOf(node, "body"));
  const Attributes& attributes = node.attributes;
  const int64_t captured = attributes.Int("captured", 0);
  const int64_t sequences = attributes.Int("num_scan_inputs", 0);
  if (captured < 0 || sequences < 1 || sequences > input_count - captured ||
      std::ssize(body->inputs) != input_count || body->outputs.size() != node.outputs.size() ||
      input_count - captured - sequences > std::ssize(node.outputs)) {
    return Malformed("its body does not match its inputs and outputs");
  }
  const auto states = static_cast<int>(input_count - captured - sequences);
  const Shape for_inputs(sequences, 0);
  const Shape for_outputs(node.outputs.size() - states, 0);
  ScanSpec spec = {
      body,
      states,
      attributes.Ints("scan_input_axes", for_inputs),
      attributes.Ints(node.opset < 9 ? "directions" : "scan_input_directions", for_inputs),
      attributes.Ints("scan_output_axes", for_outputs),
      attributes.Ints("scan_output_directions", for_outputs)};
  if (spec.input_axes.size() != for_inputs.size() ||
      spec.input_directions.size() != for_inputs.size() ||
      spec.output_axes.size() != for_outputs.size() ||
      spec.output_directions.size() != for_outputs.size()) {
    return Malformed("its axes and directions do not have one entry for each sequence");
  }
  return spec;
}

// Plans each iteration, and returns the outputs of the node. One that is not wanted may be absent.
absl::StatusOr<std::vector<Value>> UnrollScan(const OpContext& context, Planner& planner,
                                              const ScanSpec& spec, std::vector<Value> inputs) {
  const int states = spec.state_count;
  std::vector<std::pair<Value, int>> sequences;
  int64_t count = 0;
  for (size_t index = 0; index < spec.input_axes.size(); ++index) {
    const Value& x = inputs[states + index];
    GRUVE_ASSIGN_OR_RETURN(const int axis, ResolveAxis(spec.input_axes[index], x.rank()));
    if (index > 0 && x.size(axis) != count) {
      return Invalid("its sequences have lengths ", count, " and ", x.size(axis));
    }
    count = x.size(axis);
    sequences.emplace_back(x, axis);
  }
  if (count > kMaxLoopIterations) {
    return TooLarge("it runs more than the limit of ", kMaxLoopIterations, " iterations");
  }
  std::vector<std::vector<Value>> frames(spec.output_axes.size());
  for (int64_t iteration = 0; iteration < count; ++iteration) {
    for (size_t index = 0; index < sequences.size(); ++index) {
      const auto& [x, axis] = sequences[index];
      inputs[states + index] =
          x.At(spec.input_directions[index] != 0 ? count - 1 - iteration : iteration, axis);
    }
    // States and frames change, so they must not be packed as weights.
    for (size_t index = 0; index < states + sequences.size(); ++index) {
      inputs[index].is_weight = false;
    }
    GRUVE_ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                           PlanSubgraph(planner, *spec.body, inputs));
    std::copy_n(outputs.begin(), states, inputs.begin());
    for (size_t index = 0; index < frames.size(); ++index) {
      frames[index].push_back(outputs[states + index]);
    }
  }
  std::vector<Value> outputs(inputs.begin(), inputs.begin() + states);
  outputs.resize(states + frames.size());
  for (int index = 0; index < std::ssize(frames); ++index) {
    if (!context.WantsOutput(states + index)) continue;
    if (spec.output_directions[index] != 0) std::ranges::reverse(frames[index]);
    GRUVE_ASSIGN_OR_RETURN(
        outputs[states + index],
        StackIterations(planner, std::move(frames[index]), spec.output_axes[index]));
  }
  return outputs;
}

// In opset 8, each state and sequence has a leading batch axis, whose items are scanned apart.
absl::StatusOr<std::vector<Value>> UnrollBatchedScan(const OpContext& context, Planner& planner,
                                                     const ScanSpec& spec,
                                                     const std::vector<Value>& inputs) {
  const size_t batched = spec.state_count + spec.input_axes.size();
  for (const Value& input : std::span(inputs).first(batched)) {
    if (input.rank() < 1 || input.size(0) != inputs[0].size(0)) {
      return Invalid("its states and sequences do not start with the same batch axis");
    }
  }
  if (inputs[0].size(0) > kMaxLoopIterations) {
    return TooLarge("it runs more than the limit of ", kMaxLoopIterations, " iterations");
  }
  std::vector<std::vector<Value>> items(spec.body->outputs.size());
  for (int64_t item = 0; item < inputs[0].size(0); ++item) {
    if (inputs[spec.state_count].element_count() == 0) return Invalid("its sequence is empty");
    std::vector<Value> own = inputs;
    for (Value& input : std::span(own).first(batched)) input = input.At(item);
    GRUVE_ASSIGN_OR_RETURN(own, UnrollScan(context, planner, spec, std::move(own)));
    for (size_t index = 0; index < items.size(); ++index) items[index].push_back(own[index]);
  }
  std::vector<Value> outputs(items.size());
  for (int index = 0; index < std::ssize(items); ++index) {
    if (!context.WantsOutput(index)) continue;
    GRUVE_ASSIGN_OR_RETURN(outputs[index], StackIterations(planner, std::move(items[index])));
  }
  return outputs;
}

absl::Status PlanScan(OpContext& context, Planner& planner) {
  // In opset 8, the first input is sequence_lens.
  const bool batched = context.node().opset < 9;
  if (batched && context.input(0).is_present()) {
    return Unsupported("its input sequence_lens is unsupported");
  }
  std::vector<Value> inputs;
  for (int index = batched ? 1 : 0; index < context.input_count(); ++index) {
    if (!context.input(index).is_present()) return Malformed("its input ", index, " is missing");
    inputs.push_back(context.input(index));
  }
  GRUVE_ASSIGN_OR_RETURN(const ScanSpec spec, ReadScanSpec(context.node(), std::ssize(inputs)));
  GRUVE_ASSIGN_OR_RETURN(const std::vector<Value> outputs,
                         batched ? UnrollBatchedScan(context, planner, spec, inputs)
                                 : UnrollScan(context, planner, spec, inputs));
  for (int index = 0; index < std::ssize(outputs); ++index) {
    if (context.WantsOutput(index)) GRUVE_RETURN_IF_ERROR(context.SetOutput(index, outputs[index]));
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
    {.name = "Scan",
     .min_inputs = 0,
     .max_inputs = Operator::kAny - 1,
     .attributes = "body:g captured:i directions:I num_scan_inputs:i scan_input_axes:I "
                   "scan_input_directions:I scan_output_axes:I scan_output_directions:I",
     .max_outputs = Operator::kAny,
     .plan_subgraphs = PlanScan},
};

}  // namespace gruve
