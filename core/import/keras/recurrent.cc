// GRU, CuDNNGRU, RNN(GRUCell) and Bidirectional.

#include <limits>

#include "gruve/import/keras/layers.h"

namespace gruve::keras {
namespace {

struct CellOperands {
  ValueId w = kNoValue;
  ValueId r = kNoValue;
  ValueId bias = kNoValue;
};

// Keras and ONNX both order the gates z, r, n.
absl::StatusOr<CellOperands> ReadCell(Call& cell, bool reset_after) {
  const int64_t units = cell.layer.Int("units", 0);
  GRUVE_ASSIGN_OR_RETURN(const ValueId kernel, cell.Weight(0, {Axis::kFree, 3 * units}));
  GRUVE_ASSIGN_OR_RETURN(const ValueId recurrent, cell.Weight(1, {units, 3 * units}));
  // cuDNN stores each gate's matrix transposed, although the declared shape is not transposed.
  const bool is_cudnn = cell.layer.type == "CuDNNGRU";
  const auto by_unit = [&](ValueId matrix) {
    const ValueId gates = cell.Reshape(matrix, {-1, 3, units});
    return cell.Reshape(cell.Transpose(gates, is_cudnn ? Shape{1, 0, 2} : Shape{1, 2, 0}),
                        {1, 3 * units, -1});
  };
  CellOperands operands = {by_unit(kernel), by_unit(recurrent)};
  if (!cell.layer.Bool("use_bias", true)) return operands;

  Shape shape = {is_cudnn ? 6 * units : 3 * units};
  if (reset_after && !is_cudnn) shape.insert(shape.begin(), 2);
  GRUVE_ASSIGN_OR_RETURN(ValueId bias, cell.Weight(2, shape));
  if (!reset_after) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor zeros, Tensor::Allocate(DataType::kFloat32, shape));
    bias = cell.Op("Concat", {bias, cell.build.graph.AddConstant(zeros)}, {{"axis", int64_t{0}}});
  }
  operands.bias = cell.Reshape(bias, {1, -1});
  return operands;
}

void SetGruActivations(const Call& cell, Attributes& attributes) {
  std::vector<std::string> names;
  std::vector<float> alphas;
  std::vector<float> betas;
  // In a GRU's settings, a null activation means linear. CuDNNGRU has no such settings.
  const bool is_cudnn = cell.layer.type == "CuDNNGRU";
  for (const std::string& name :
       {cell.layer.String("recurrent_activation", is_cudnn ? "sigmoid" : "linear"),
        cell.layer.String("activation", is_cudnn ? "tanh" : "linear")}) {
    const SimpleActivation activation = *FindSimpleActivation(name, cell.build.version);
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
  return layer.type == "GRU" && layer.String("activation", "") == "tanh" &&
         layer.String("recurrent_activation", "") == "sigmoid" &&
         layer.Bool("reset_after", false) && layer.Bool("use_bias", true) &&
         !layer.Bool("unroll", false) && layer.Float("recurrent_dropout", 0) == 0;
}

struct Direction {
  const Layer& layer;
  bool backward;
  bool zero_output_for_mask;
  // [B,H]
  ValueId initial_state;
};

struct DirectionOutputs {
  // This is [B,T,H] with return_sequences, and otherwise the last output that was computed, [B,H].
  KerasTensor output;
  KerasTensor final_state;
};

ValueId ReverseFrames(Call& call, ValueId value) {
  return call.Op("Slice", {value, call.Ints({-1}), call.Ints({std::numeric_limits<int64_t>::min()}),
                           call.Ints({1}), call.Ints({-1})});
}

// Keras outputs frames in the order in which it computed them. `reverse_output` reverses that
// order, as Bidirectional does for its backward layer.
absl::StatusOr<DirectionOutputs> RunDirection(BuildContext& build, const Direction& direction,
                                              const KerasTensor& x, bool reverse_output) {
  const Layer& layer = direction.layer;
  const Layer& cell_layer = layer.type == "RNN" ? layer.children[0] : layer;
  if (layer.kind->build != BuildRecurrent ||
      (layer.type == "RNN" && cell_layer.type != "GRUCell")) {
    return Unsupported(cell_layer.Describe(), " is not a GRU");
  }
  if (x.rank != 3) return Invalid("its input has ", x.rank, " axes, expected 3");
  const Json no_arguments;
  Call cell = {build, cell_layer, {}, no_arguments};
  const bool reset_after = cell_layer.Bool("reset_after", cell_layer.type == "CuDNNGRU");
  GRUVE_ASSIGN_OR_RETURN(const CellOperands operands, ReadCell(cell, reset_after));
  build.has_stateful_layer |= layer.Bool("stateful", false);

  const bool has_start = direction.initial_state != kNoValue;
  Node node = {
      .op = "GRU",
      .name = layer.name,
      .inputs = {x.value, operands.w, operands.r, operands.bias, kNoValue,
                 has_start ? cell.Unsqueeze(direction.initial_state, 1) : kNoValue, x.mask},
      .outputs = {build.graph.AddValue(), build.graph.AddValue()},
      .attributes = {{"direction", direction.backward ? "reverse" : "forward"},
                     {"layout", int64_t{1}},
                     {"linear_before_reset", int64_t{reset_after}}}};
  SetGruActivations(cell, node.attributes);
  const bool zeroes_masked =
      direction.zero_output_for_mask &&
      !(build.version.cudnn_form_never_zeroes_masked() && HasCudnnForm(layer));
  // Until its first unmasked frame a layer's output is zero, which is its state unless one was
  // given. Old releases give the state in either case.
  const bool output_is_state =
      !zeroes_masked && (!has_start || (build.version.masked_output_starts_as_state() &&
                                        !layer.Bool("unroll", false)));
  if (x.has_mask() && !zeroes_masked) {
    node.attributes.Set("masked_output", output_is_state ? "state" : "previous");
  }
  const std::vector<ValueId> outputs = build.graph.AddNode(std::move(node)).outputs;
  const ValueId frames = cell.Op("Squeeze", {outputs[0], cell.Ints({2})});
  const KerasTensor state = {cell.Op("Squeeze", {outputs[1], cell.Ints({1})}), 2};

  if (layer.Bool("return_sequences", false)) {
    const bool reverses = direction.backward != reverse_output;
    return DirectionOutputs{x.With(reverses ? ReverseFrames(cell, frames) : frames), state};
  }
  if (!x.has_mask() || output_is_state) {
    return DirectionOutputs{state, state};
  }
  const ValueId last = cell.Scalar(direction.backward ? 0 : -1, DataType::kInt64);
  return DirectionOutputs{{cell.Op("Gather", {frames, last}, {{"axis", int64_t{1}}}), 2}, state};
}

// The inputs are the frames, and then either no states or `count` of them.
absl::StatusOr<ValueId> InitialState(const Call& call, size_t index, size_t count) {
  if (call.inputs.size() == 1) return kNoValue;
  if (call.inputs.size() != 1 + count) {
    return Invalid("it has ", call.inputs.size(), " inputs, expected 1 or ", 1 + count);
  }
  return call.inputs[1 + index].value;
}

}  // namespace

absl::Status BuildRecurrent(Call& call) {
  const Layer& layer = call.layer;
  GRUVE_ASSIGN_OR_RETURN(const ValueId initial_state, InitialState(call, 0, 1));
  const Direction direction = {layer, layer.Bool("go_backwards", false),
                               layer.Bool("zero_output_for_mask", false), initial_state};
  GRUVE_ASSIGN_OR_RETURN(const DirectionOutputs result,
                         RunDirection(call.build, direction, call.inputs[0], false));
  call.outputs = {result.output};
  if (layer.Bool("return_state", false)) call.outputs.push_back(result.final_state);
  return absl::OkStatus();
}

absl::Status BuildBidirectional(Call& call) {
  const Layer& forward = call.layer.children[0];
  std::vector<DirectionOutputs> results;
  for (size_t index = 0; index < 2; ++index) {
    const Layer& layer = call.layer.children[index];
    GRUVE_ASSIGN_OR_RETURN(const ValueId initial_state, InitialState(call, index, 2));
    const bool is_mirror = index == 1 && layer.entry == forward.entry;
    const bool zeroes_masked =
        layer.Bool("return_sequences", false) && call.version().bidirectional_zeroes_masked();
    const Direction direction = {layer, layer.Bool("go_backwards", false) != is_mirror,
                                 zeroes_masked, initial_state};
    GRUVE_ASSIGN_OR_RETURN(results.emplace_back(),
                           RunDirection(call.build, direction, call.inputs[0], index == 1));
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
  for (const DirectionOutputs& result : results) call.outputs.push_back(result.final_state);
  return absl::OkStatus();
}

}  // namespace gruve::keras
