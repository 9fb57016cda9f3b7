// The recurrent layers, RNN with its cells, and Bidirectional. Each cell becomes one node.

#include <algorithm>
#include <limits>
#include <span>

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

// How one kind of Keras cell maps to its ONNX operator.
struct CellKind {
  // The names of the Keras classes of this kind all contain this.
  std::string_view class_part;
  const char* op;
  // For each of ONNX's gates, its place in Keras's weights.
  std::span<const int64_t> gates;
  // The settings that name ONNX's activations.
  std::span<const char* const> activations;
  size_t state_count;
};

constexpr int64_t kGruGates[] = {0, 1, 2};
// Keras has i, f, c, o, and ONNX has i, o, f, c.
constexpr int64_t kLstmGates[] = {0, 3, 1, 2};
constexpr int64_t kSimpleGates[] = {0};
constexpr const char* kGruActivations[] = {"recurrent_activation", "activation"};
constexpr const char* kLstmActivations[] = {"recurrent_activation", "activation", "activation"};
constexpr const char* kSimpleRnnActivations[] = {"activation"};

constexpr CellKind kCellKinds[] = {{"GRU", "GRU", kGruGates, kGruActivations, 1},
                                   {"LSTM", "LSTM", kLstmGates, kLstmActivations, 2},
                                   {"SimpleRNN", "RNN", kSimpleGates, kSimpleRnnActivations, 1}};

// A layer such as LSTM has the settings and weights of its cell, and so stands for it.
struct Cell {
  const Layer& layer;
  const CellKind& kind;

  bool is_cudnn() const { return layer.type.starts_with("CuDNN"); }
  bool is_gru() const { return kind.class_part == "GRU"; }
  bool resets_after() const { return is_gru() && layer.Bool("reset_after", is_cudnn()); }
};

absl::Status AppendCells(const Layer& layer, std::vector<Cell>& cells) {
  for (const CellKind& kind : kCellKinds) {
    if (layer.type.find(kind.class_part) == std::string::npos) continue;
    cells.push_back({layer, kind});
    return absl::OkStatus();
  }
  if (layer.children.empty()) return Invalid(layer.Describe(), " has no cells");
  for (const Layer& child : layer.children) {
    if (!child.type.ends_with("Cell") && child.type != "StackedRNNCells") {
      return Unsupported(child.Describe(), " is not a recurrent cell");
    }
    GRUVE_RETURN_IF_ERROR(AppendCells(child, cells));
  }
  return absl::OkStatus();
}

// Returns the cells of a recurrent layer, starting with the one that reads its input.
absl::StatusOr<std::vector<Cell>> CellsOf(const Layer& layer) {
  if (layer.kind->build != BuildRecurrent) {
    return Unsupported(layer.Describe(), " is not a recurrent layer");
  }
  std::vector<Cell> cells;
  GRUVE_RETURN_IF_ERROR(AppendCells(layer, cells));
  return cells;
}

size_t CountStates(const std::vector<Cell>& cells) {
  size_t count = 0;
  for (const Cell& cell : cells) count += cell.kind.state_count;
  return count;
}

struct CellOperands {
  ValueId w = kNoValue;
  ValueId r = kNoValue;
  ValueId bias = kNoValue;
  ValueId peepholes = kNoValue;
};

// `call` is a call of `cell.layer`.
absl::StatusOr<CellOperands> ReadCellWeights(Call& call, const Cell& cell) {
  const int64_t units = cell.layer.Int("units", 0);
  const Shape order(cell.kind.gates.begin(), cell.kind.gates.end());
  const int64_t width = std::ssize(order) * units;
  // Returns `value` as [N,gate,unit], with its gates in ONNX's order.
  const auto by_gate = [&](ValueId value) {
    const ValueId gates = call.Reshape(value, {-1, std::ssize(order), units});
    if (std::ranges::is_sorted(order)) return gates;
    return call.Op("Gather", {gates, call.Ints(order)}, {{"axis", int64_t{1}}});
  };
  // cuDNN stores each gate's matrix transposed, although the declared shape is not transposed.
  const auto by_unit = [&](ValueId matrix) {
    const Shape axes = cell.is_cudnn() ? Shape{1, 0, 2} : Shape{1, 2, 0};
    return call.Reshape(call.Transpose(by_gate(matrix), axes), {1, width, -1});
  };
  GRUVE_ASSIGN_OR_RETURN(const ValueId kernel, call.Weight(0, {Axis::kFree, width}));
  GRUVE_ASSIGN_OR_RETURN(const ValueId recurrent, call.Weight(1, {units, width}));
  CellOperands operands = {by_unit(kernel), by_unit(recurrent)};

  const Attributes end_to_end = {{"axis", int64_t{0}}};
  const bool has_bias = cell.layer.Bool("use_bias", true);
  if (has_bias) {
    // ONNX has a bias for each of the two products. Most Keras cells have only the first.
    Shape shape = {cell.is_cudnn() ? 2 * width : width};
    if (cell.resets_after() && !cell.is_cudnn()) shape.insert(shape.begin(), 2);
    GRUVE_ASSIGN_OR_RETURN(ValueId bias, call.Weight(2, shape));
    if (!cell.resets_after() && !cell.is_cudnn()) {
      GRUVE_ASSIGN_OR_RETURN(const Tensor zeros, Tensor::Allocate(DataType::kFloat32, shape));
      bias = call.Op("Concat", {bias, call.build.graph.AddConstant(zeros)}, end_to_end);
    }
    operands.bias = call.Reshape(by_gate(bias), {1, -1});
  }
  if (cell.layer.type == "PeepholeLSTMCell") {
    // Keras has them in the order i, f, o, and ONNX in the order i, o, f.
    std::vector<ValueId> parts;
    for (const int index : {0, 2, 1}) {
      GRUVE_ASSIGN_OR_RETURN(parts.emplace_back(), call.Weight(2 + has_bias + index, {units}));
    }
    operands.peepholes = call.Reshape(call.Op("Concat", parts, end_to_end), {1, -1});
  }
  return operands;
}

void SetCellActivations(const Cell& cell, Version version, Attributes& attributes) {
  std::vector<std::string> names;
  std::vector<float> alphas;
  std::vector<float> betas;
  for (const char* key : cell.kind.activations) {
    // In a cell's settings, a null activation means linear. The CuDNN layers have no such settings.
    const char* usual = std::string_view(key) == "activation" ? "tanh" : "sigmoid";
    const SimpleActivation activation =
        *FindSimpleActivation(cell.layer.String(key, cell.is_cudnn() ? usual : "linear"), version);
    names.emplace_back(activation.op);
    if (activation.alpha) alphas.push_back(*activation.alpha);
    if (activation.beta) betas.push_back(*activation.beta);
  }
  attributes.Set("activations", std::move(names));
  attributes.Set("activation_alpha", std::move(alphas));
  attributes.Set("activation_beta", std::move(betas));
}

// Whether the layer has the settings with which TensorFlow 2 takes its path for cuDNN.
bool HasCudnnForm(const Layer& layer) {
  return (layer.type == "LSTM" || (layer.type == "GRU" && layer.Bool("reset_after", false))) &&
         layer.String("activation", "") == "tanh" &&
         layer.String("recurrent_activation", "") == "sigmoid" && layer.Bool("use_bias", true) &&
         !layer.Bool("unroll", false) && layer.Float("recurrent_dropout", 0) == 0;
}

struct Direction {
  const Layer& layer;
  std::vector<Cell> cells;
  bool backward;
  bool zero_output_for_mask;
  // Either none, or each state of each cell, as [B,H].
  std::span<const KerasTensor> initial_states;
};

struct DirectionOutputs {
  // This is [B,T,H] with return_sequences, and otherwise the last output that was computed, [B,H].
  KerasTensor output;
  KerasTensors final_states;
};

// Adds the node of one cell, which reads `result.output` and replaces it with its own frames, in
// the order of time. Appends its final states to `result`. `masked_output` may be null.
absl::Status RunCell(BuildContext& build, const Direction& direction, const Cell& cell,
                     const char* masked_output, DirectionOutputs& result) {
  const Json no_arguments;
  Call call = {build, cell.layer, {}, no_arguments};
  GRUVE_ASSIGN_OR_RETURN(const CellOperands operands, ReadCellWeights(call, cell));
  Node node = {.op = cell.kind.op,
               .name = direction.layer.name,
               .inputs = {result.output.value, operands.w, operands.r, operands.bias, kNoValue},
               .outputs = {build.graph.AddValue()},
               .attributes = {{"direction", direction.backward ? "reverse" : "forward"},
                              {"layout", int64_t{1}}}};
  for (size_t index = 0; index < cell.kind.state_count; ++index) {
    const std::span<const KerasTensor> given = direction.initial_states;
    node.inputs.push_back(given.empty()
                              ? kNoValue
                              : call.Unsqueeze(given[result.final_states.size() + index].value, 1));
    node.outputs.push_back(build.graph.AddValue());
  }
  if (node.op == "LSTM") node.inputs.push_back(operands.peepholes);
  node.inputs.push_back(result.output.mask);
  if (cell.is_gru()) node.attributes.Set("linear_before_reset", int64_t{cell.resets_after()});
  if (masked_output != nullptr) node.attributes.Set("masked_output", masked_output);
  SetCellActivations(cell, build.version, node.attributes);

  const std::vector<ValueId> outputs = build.graph.AddNode(std::move(node)).outputs;
  result.output.value = call.Op("Squeeze", {outputs[0], call.Ints({2})});
  for (const ValueId state : std::span(outputs).subspan(1)) {
    result.final_states.push_back({call.Op("Squeeze", {state, call.Ints({1})}), 2});
  }
  return absl::OkStatus();
}

ValueId ReverseFrames(Call& call, ValueId value) {
  return call.Op("Slice", {value, call.Ints({-1}), call.Ints({std::numeric_limits<int64_t>::min()}),
                           call.Ints({1}), call.Ints({-1})});
}

// Runs a layer over the first input of `call`. Keras outputs frames in the order in which it
// computed them. `reverse_output` reverses that order, as Bidirectional does for its backward
// layer.
absl::StatusOr<DirectionOutputs> RunDirection(Call& call, const Direction& direction,
                                              bool reverse_output) {
  const Layer& layer = direction.layer;
  const Version version = call.version();
  const KerasTensor& x = call.inputs[0];
  if (x.rank != 3) return Invalid("its input has ", x.rank, " axes, expected 3");
  const bool has_start = !direction.initial_states.empty();
  if (direction.cells.size() > 1 && version.has_legacy_stacked_states() &&
      (x.has_mask() || has_start || layer.Bool("return_state", false))) {
    return Unsupported(
        "a stack of cells from so old a Keras cannot have a mask, an initial state or "
        "return_state; save the model with a later release");
  }
  call.build.has_stateful_layer |= layer.Bool("stateful", false);

  const bool zeroes_masked = direction.zero_output_for_mask &&
                             !(version.cudnn_form_never_zeroes_masked() && HasCudnnForm(layer));
  // Until its first unmasked frame a layer's output is zero, which is its state unless one was
  // given. Old releases give the state in either case.
  const bool output_is_state =
      !zeroes_masked &&
      (!has_start || (version.masked_output_starts_as_state() && !layer.Bool("unroll", false)));
  // A stack runs one cell at a time, over all frames. Each cell skips the masked frames, so only
  // the last one's output matters there.
  DirectionOutputs result = {x};
  for (const Cell& cell : std::span(direction.cells).first(direction.cells.size() - 1)) {
    GRUVE_RETURN_IF_ERROR(call.build.CountCall());
    GRUVE_RETURN_IF_ERROR(RunCell(call.build, direction, cell, nullptr, result));
  }
  const char* masked_output = nullptr;
  if (x.has_mask() && !zeroes_masked) masked_output = output_is_state ? "state" : "previous";
  const size_t hidden_state = result.final_states.size();
  GRUVE_RETURN_IF_ERROR(
      RunCell(call.build, direction, direction.cells.back(), masked_output, result));

  const ValueId frames = result.output.value;
  if (layer.Bool("return_sequences", false)) {
    if (direction.backward != reverse_output) result.output.value = ReverseFrames(call, frames);
  } else if (!x.has_mask() || output_is_state) {
    result.output = result.final_states[hidden_state];
  } else {
    const ValueId last = call.Scalar(direction.backward ? 0 : -1, DataType::kInt64);
    result.output = {call.Op("Gather", {frames, last}, {{"axis", int64_t{1}}}), 2};
  }
  return result;
}

// The inputs are the frames, and then either no states or all those of each direction in turn.
absl::Status AssignInitialStates(const Call& call, std::span<Direction> directions) {
  if (call.inputs.size() == 1) return absl::OkStatus();
  size_t count = 1;
  for (const Direction& direction : directions) count += CountStates(direction.cells);
  if (call.inputs.size() != count) {
    return Invalid("it has ", call.inputs.size(), " inputs, expected 1 or ", count);
  }
  std::span<const KerasTensor> rest = std::span(call.inputs).subspan(1);
  for (Direction& direction : directions) {
    direction.initial_states = rest.first(CountStates(direction.cells));
    rest = rest.subspan(direction.initial_states.size());
  }
  return absl::OkStatus();
}

void ReturnStates(Call& call, const DirectionOutputs& result) {
  call.outputs.insert(call.outputs.end(), result.final_states.begin(), result.final_states.end());
}

}  // namespace

bool IsRecurrent(const Layer& layer) {
  return layer.kind->build == BuildRecurrent || layer.kind->build == BuildBidirectional;
}

absl::Status BuildRecurrent(Call& call) {
  const Layer& layer = call.layer;
  GRUVE_ASSIGN_OR_RETURN(std::vector<Cell> cells, CellsOf(layer));
  Direction direction = {layer, std::move(cells), layer.Bool("go_backwards", false),
                         layer.Bool("zero_output_for_mask", false)};
  GRUVE_RETURN_IF_ERROR(AssignInitialStates(call, {&direction, 1}));
  GRUVE_ASSIGN_OR_RETURN(const DirectionOutputs result, RunDirection(call, direction, false));
  call.outputs = {result.output};
  if (layer.Bool("return_state", false)) ReturnStates(call, result);
  return absl::OkStatus();
}

absl::Status BuildBidirectional(Call& call) {
  const Layer& forward = call.layer.children[0];
  std::vector<Direction> directions;
  for (const Layer& layer : call.layer.children) {
    GRUVE_ASSIGN_OR_RETURN(std::vector<Cell> cells, CellsOf(layer));
    const bool is_mirror = &layer != &forward && layer.entry == forward.entry;
    const bool zeroes_masked =
        layer.Bool("return_sequences", false) && call.version().bidirectional_zeroes_masked();
    directions.push_back(
        {layer, std::move(cells), layer.Bool("go_backwards", false) != is_mirror, zeroes_masked});
  }
  GRUVE_RETURN_IF_ERROR(AssignInitialStates(call, directions));
  std::vector<DirectionOutputs> results;
  for (size_t index = 0; index < 2; ++index) {
    GRUVE_ASSIGN_OR_RETURN(results.emplace_back(),
                           RunDirection(call, directions[index], index == 1));
  }

  const std::string mode = call.layer.String("merge_mode", "");
  const KerasTensor& first = results[0].output;
  const std::vector<ValueId> both = {first.value, results[1].output.value};
  if (mode.empty()) {
    call.outputs = {first, results[1].output};
  } else if (mode == "concat") {
    call.outputs = {first.With(call.Op("Concat", both, {{"axis", int64_t{-1}}}))};
  } else if (mode == "sum" || mode == "mul") {
    call.outputs = {first.With(call.Op(mode == "sum" ? "Add" : "Mul", both))};
  } else if (mode == "ave") {
    call.outputs = {first.With(call.Op("Mul", {call.Op("Add", both), call.Scalar(0.5)}))};
  } else {
    return Unsupported("merge_mode ", Quoted(mode), " is unsupported");
  }
  if (!forward.Bool("return_state", false)) return absl::OkStatus();
  for (const DirectionOutputs& result : results) ReturnStates(call, result);
  return absl::OkStatus();
}

}  // namespace gruve::keras
