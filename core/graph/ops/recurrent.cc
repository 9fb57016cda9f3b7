// The recurrent operators: GRU, LSTM and RNN. They read a node's attributes and weights, and run
// the engines of core/recurrent.

#include <algorithm>
#include <array>
#include <optional>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/table.h"
#include "gruve/gru/definition.h"
#include "gruve/lstm/cell.h"
#include "gruve/recurrent/engines.h"
#include "gruve/rnn/cell.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// The operands that all three operators have, as in ONNX.
enum CellInput { kCellX, kCellW, kCellR, kCellBias, kCellLengths, kCellInitialState };
enum CellOutput { kCellY, kCellFinalState, kLstmFinalCell };
// An LSTM's further inputs are ONNX's two, the mask, and PyTorch's projection [D,P,H].
enum LstmOperand { kLstmInitialCell = 6, kLstmPeepholes, kLstmMask, kLstmProjection };
// An index past every input. It stands for an input that an operator does not have.
constexpr int kNoCellInput = 16;

// What one direction of a node computes.
struct DirectionSpec {
  std::span<const Activation> activations;
  std::optional<float> clip;
  GateWeights weights;  // The gates are in ONNX's order.
};

// What differs between the operators.
struct CellOperator {
  int64_t gates;
  std::span<const Activation> default_activations;  // For one direction.
  absl::StatusOr<CellDefinition> (*define)(const Attributes& attributes, DirectionSpec direction);
  // A bool mask [T,B] of the frames to take. It follows ONNX's inputs.
  int mask = kCellInitialState + 1;
  int initial_cell = kNoCellInput;
  int peepholes = kNoCellInput;
  int projection = kNoCellInput;

  bool has_cell_state() const { return initial_cell != kNoCellInput; }
};

absl::StatusOr<CellDefinition> DefineGruNode(const Attributes& attributes,
                                             DirectionSpec direction) {
  const Tensor& input = direction.weights.input[0];
  const bool after = attributes.Int("linear_before_reset", 0) != 0;
  const GruCell cell = {.input_size = input.size(0),
                        .hidden_size = input.size(1),
                        .reset = after ? ResetForm::kAfter : ResetForm::kBefore,
                        .gate_activation = direction.activations[0],
                        .candidate_activation = direction.activations[1],
                        .clip = direction.clip};
  return DefineGru(cell, std::move(direction.weights));
}

absl::StatusOr<CellDefinition> DefineLstmNode(const Attributes& attributes,
                                              DirectionSpec direction) {
  // ONNX has the output gate second, among the peepholes too. The cell has it last.
  GateWeights& weights = direction.weights;
  for (auto* gates : {&weights.input, &weights.hidden, &weights.input_bias, &weights.hidden_bias}) {
    std::rotate(gates->begin() + 1, gates->begin() + 2, gates->end());
  }
  if (weights.peepholes.IsDefined()) {
    GRUVE_ASSIGN_OR_RETURN(weights.peepholes, CopyOf(weights.peepholes));
    const std::span values = weights.peepholes.values<float>();
    const int64_t units = weights.peepholes.size(1);
    std::rotate(values.begin() + units, values.begin() + 2 * units, values.end());
  }
  return DefineLstm({.gate_activation = direction.activations[0],
                     .candidate_activation = direction.activations[1],
                     .output_activation = direction.activations[2],
                     .clip = direction.clip,
                     .coupled_gates = attributes.Int("input_forget", 0) != 0},
                    std::move(weights));
}

absl::StatusOr<CellDefinition> DefineRnnNode(const Attributes& /*attributes*/,
                                             DirectionSpec direction) {
  return DefineRnn({direction.activations[0], direction.clip}, std::move(direction.weights));
}

constexpr std::array<Activation, 3> kDefaultCellActivations = {
    {{Activation::Kind::kSigmoid}, {Activation::Kind::kTanh}, {Activation::Kind::kTanh}}};

constexpr CellOperator kGruOperator = {kGateCount, std::span(kDefaultCellActivations).first(2),
                                       DefineGruNode};
constexpr CellOperator kRnnOperator = {1, std::span(kDefaultCellActivations).last(1),
                                       DefineRnnNode};
constexpr CellOperator kLstmOperator = {.gates = kLstmGateCount,
                                        .default_activations = kDefaultCellActivations,
                                        .define = DefineLstmNode,
                                        .mask = kLstmMask,
                                        .initial_cell = kLstmInitialCell,
                                        .peepholes = kLstmPeepholes,
                                        .projection = kLstmProjection};

// A node's weights, or their shapes. Those after the first two may be undefined.
template <typename T>
struct NodeWeights {
  T w, r, bias, peepholes, projection;
};

// Returns get(the index of its input) for each weight.
template <typename Get>
auto MapNodeWeights(const CellOperator& op, const Get& get) {
  return NodeWeights<decltype(get(0))>{get(kCellW), get(kCellR), get(kCellBias), get(op.peepholes),
                                       get(op.projection)};
}

// What Y holds at a masked frame. The attribute "masked_output", which ONNX lacks, names it.
enum class MaskedOutput : uint8_t {
  kZero,
  kState,
  // Y is zero until the first unmasked frame, and then holds the state.
  kPrevious,
};

struct RecurrentSpec {
  // "forward", "reverse" or "bidirectional".
  std::string direction;
  int64_t directions = 1;
  // Whether the batch is the first axis of X, Y and the states.
  bool batch_major = false;
  MaskedOutput masked_output = MaskedOutput::kZero;
  CellShape shape;
  std::vector<Activation> activations;  // Those of each direction in turn.
  std::optional<float> clip;

  bool RunsBackward(size_t index) const { return direction == "reverse" || index == 1; }
};

// One layer for each direction.
using DirectionLayers = std::vector<std::unique_ptr<const RecurrentLayer>>;

// The lists of parameters have entries only for the activations that take them.
absl::Status ReadCellActivations(const CellOperator& op, const Attributes& attributes,
                                 RecurrentSpec& spec) {
  const std::span defaults = op.default_activations;
  for (int64_t i = 0; i < spec.directions; ++i) {
    spec.activations.insert(spec.activations.end(), defaults.begin(), defaults.end());
  }
  const auto* names = attributes.Get<std::vector<std::string>>("activations");
  if (names == nullptr || names->empty()) return absl::OkStatus();
  // The default of ONNX's RNN lists two activations even for one direction, and files repeat it.
  const bool has_spare = defaults.size() == 1 && names->size() == 2;
  if (names->size() != spec.activations.size() && !has_spare) {
    return Malformed("it has ", names->size(), " activations, expected ", spec.activations.size());
  }
  const std::array lists = {attributes.Get<std::vector<float>>("activation_alpha"),
                            attributes.Get<std::vector<float>>("activation_beta")};
  std::array<size_t, 2> taken = {0, 0};
  for (size_t index = 0; index < spec.activations.size(); ++index) {
    const NamedActivation* named = FindActivation((*names)[index]);
    if (named == nullptr)
      return Unsupported("activation ", Quoted((*names)[index]), " is unsupported");
    Activation& activation = spec.activations[index];
    activation = named->defaults;
    for (int parameter = 0; parameter < named->parameter_count; ++parameter) {
      const std::vector<float>* list = lists[parameter];
      if (list == nullptr || taken[parameter] == list->size()) continue;
      (parameter == 0 ? activation.alpha : activation.beta) = (*list)[taken[parameter]++];
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<CellShape> ReadCellShape(const CellOperator& op, const Attributes& attributes,
                                        int64_t directions, const NodeWeights<Dims>& weights) {
  const auto& [w, r, bias, peepholes, projection] = weights;
  const bool projected = projection.IsDefined();
  const int64_t gates = op.gates;
  const int64_t input = w.rank() == 3 ? w.size(2) : 0;
  const int64_t state = r.rank() == 3 ? r.size(2) : 0;
  const int64_t units = projected && r.rank() == 3 ? r.size(1) / gates : state;
  if (units == 0 || input == 0 || state == 0 || attributes.Int("hidden_size", units) != units ||
      r.size(1) / gates != units || w.Sizes() != Shape{directions, gates * units, input} ||
      r.Sizes() != Shape{directions, gates * units, state} ||
      (bias.IsDefined() && bias.Sizes() != Shape{directions, 2 * gates * units})) {
    const std::string rows = gates == 1 ? "H" : absl::StrCat(gates, "H");
    return Malformed("its weights have shapes W ", ShapeToString(w.Sizes()), ", R ",
                     ShapeToString(r.Sizes()), " and B ", ShapeToString(bias.Sizes()),
                     ", expected [D,", rows, ",input], [D,", rows, projected ? ",P]" : ",H]",
                     " and [D,", 2 * gates, "H] for D = ", directions,
                     " and H = ", attributes.Int("hidden_size", units));
  }
  if (const Shape wanted = {directions, kPeepholeCount * units};
      peepholes.IsDefined() && peepholes.Sizes() != wanted) {
    return Malformed("its peepholes have shape ", ShapeToString(peepholes.Sizes()), ", expected ",
                     ShapeToString(wanted));
  }
  if (const Shape wanted = {directions, state, units}; projected && projection.Sizes() != wanted) {
    return Malformed("its projection has shape ", ShapeToString(projection.Sizes()), ", expected ",
                     ShapeToString(wanted));
  }
  return CellShape{.input_size = input,
                   .units = units,
                   .gates = gates,
                   .state_size = state,
                   .has_cell_state = op.has_cell_state(),
                   .has_projection = projected};
}

// Checks the attributes against the shapes of the weights.
absl::StatusOr<RecurrentSpec> ReadRecurrentSpec(const CellOperator& op, const Node& node,
                                                const NodeWeights<Dims>& weights) {
  const Attributes& attributes = node.attributes;
  RecurrentSpec spec = {.direction = attributes.String("direction", "forward"),
                        .batch_major = RecurrentTimeAxis(node) == 1};
  if (spec.direction == "bidirectional") {
    spec.directions = 2;
  } else if (spec.direction != "forward" && spec.direction != "reverse") {
    return Malformed("its direction is ", Quoted(spec.direction),
                     ", expected forward, reverse or bidirectional");
  }
  const std::string masked_output = attributes.String("masked_output", "zero");
  if (masked_output == "state") {
    spec.masked_output = MaskedOutput::kState;
  } else if (masked_output == "previous") {
    spec.masked_output = MaskedOutput::kPrevious;
  } else if (masked_output != "zero") {
    return Malformed("its masked_output is ", Quoted(masked_output),
                     ", expected zero, state or previous");
  }
  if (const int64_t layout = attributes.Int("layout", 0); layout != 0 && layout != 1) {
    return Malformed("its layout is ", layout, ", expected 0 or 1");
  }
  GRUVE_ASSIGN_OR_RETURN(spec.shape, ReadCellShape(op, attributes, spec.directions, weights));
  if (const auto* clip = attributes.Get<float>("clip")) {
    if (!(*clip > 0)) return Malformed("its clip is ", *clip, ", expected a positive number");
    spec.clip = *clip;
  }
  GRUVE_RETURN_IF_ERROR(ReadCellActivations(op, attributes, spec));
  return spec;
}

// Returns views of one direction's weights.
GateWeights SplitGates(const CellShape& shape, const NodeWeights<Tensor>& all, int64_t direction) {
  const auto part = [&](const Tensor& joined, int64_t index) {
    return joined.IsDefined() ? joined.At(direction).Slice(0, index * shape.units, shape.units)
                              : Tensor();
  };
  GateWeights weights;
  for (int64_t gate = 0; gate < shape.gates; ++gate) {
    weights.input.push_back(part(all.w, gate).Transposed({1, 0}));
    weights.hidden.push_back(part(all.r, gate).Transposed({1, 0}));
    weights.input_bias.push_back(part(all.bias, gate));
    weights.hidden_bias.push_back(part(all.bias, shape.gates + gate));
  }
  if (const Tensor first = part(all.peepholes, 0); first.IsDefined()) {
    weights.peepholes =
        first.View(first.dims().By(kPeepholeCount, shape.units * first.dims().stride(0)));
  }
  if (shape.has_projection) weights.projection = all.projection.At(direction).Transposed({1, 0});
  return weights;
}

absl::StatusOr<DirectionLayers> PackDirections(const CellOperator& op, const Attributes& attributes,
                                               const RecurrentSpec& spec,
                                               const NodeWeights<Tensor>& weights,
                                               const EngineOptions& options) {
  DirectionLayers layers;
  const size_t each = op.default_activations.size();
  for (int64_t direction = 0; direction < spec.directions; ++direction) {
    GRUVE_ASSIGN_OR_RETURN(
        const CellDefinition cell,
        op.define(attributes, {std::span(spec.activations).subspan(direction * each, each),
                               spec.clip, SplitGates(spec.shape, weights, direction)}));
    GRUVE_ASSIGN_OR_RETURN(layers.emplace_back(), PackLayer(cell, options));
  }
  return layers;
}

// A node's tensors, seen time-major whatever its layout. P is the size of the state h.
struct RecurrentOperands {
  Value x;              // [T,B,I]
  Value initial_state;  // [D,B,P]
  Value initial_cell;   // [D,B,H]
  Value lengths;        // [B]
  Value mask;           // [T,B]
  Value y;              // [T,B,D,P]
  Value final_state;    // [D,B,P]
  Value final_cell;     // [D,B,H]
};

// The engines write zeros at masked frames. This replaces them with the previous frame's output.
void FillMaskedFrames(const RecurrentPass& pass, bool from_initial_state) {
  const auto at = [](const Tensor& tensor, int64_t row, int64_t frame, int64_t sequence) {
    const Dims& dims = tensor.dims();
    return row * dims.stride(0) + frame * dims.stride(1) + sequence * dims.stride(2);
  };
  const int64_t frames = pass.output.size(1);
  for (int64_t row = 0; row < pass.output.size(0); ++row) {
    for (int64_t sequence = 0; sequence < pass.output.size(2); ++sequence) {
      const float* held = from_initial_state && pass.initial_state.IsDefined()
                              ? pass.initial_state.At(row).At(sequence).data<float>()
                              : nullptr;
      for (int64_t step = 0; step < frames; ++step) {
        const int64_t frame = pass.reverse ? frames - 1 - step : step;
        float* output = pass.output.data<float>() + at(pass.output, row, frame, sequence);
        if (pass.mask.data<uint8_t>()[at(pass.mask, row, frame, sequence)] != 0) {
          held = output;
        } else if (held != nullptr) {
          std::copy_n(held, pass.output.size(3), output);
        }
      }
    }
  }
}

absl::Status RunDirections(const RecurrentSpec& spec, const DirectionLayers& layers,
                           const RecurrentOperands& operands, const Rows& rows, int64_t first,
                           int64_t count) {
  const auto chosen = [&](const Value& value) {
    return value.is_present() ? rows[value].Slice(0, first, count) : Tensor();
  };
  const auto run_direction = [&](int64_t direction, int /*thread*/, Scratch& scratch) {
    const auto of_direction = [&](const Value& value, int axis) {
      return value.is_present() ? chosen(value).At(direction, axis + 1) : Tensor();
    };
    // The pass keeps these temporaries alive.
    const RecurrentPass pass = {.input = chosen(operands.x),
                                .initial_state = of_direction(operands.initial_state, 0),
                                .initial_cell = of_direction(operands.initial_cell, 0),
                                .lengths = chosen(operands.lengths),
                                .mask = chosen(operands.mask),
                                .reverse = spec.RunsBackward(static_cast<int>(direction)),
                                .output = of_direction(operands.y, 2),
                                .final_state = of_direction(operands.final_state, 0),
                                .final_cell = of_direction(operands.final_cell, 0)};
    GRUVE_RETURN_IF_ERROR(layers[direction]->Run(pass, scratch));
    if (spec.masked_output != MaskedOutput::kZero && pass.mask.IsDefined() &&
        pass.output.IsDefined()) {
      FillMaskedFrames(pass, spec.masked_output == MaskedOutput::kState);
    }
    return absl::OkStatus();
  };
  const double work = static_cast<double>(count * operands.x.dims.CountBetween(0, 2)) *
                      static_cast<double>(spec.shape.WeightCount());
  // Frames run serially, so a second thread pays off sooner than in a dense layer.
  if (layers.size() == 2 && work >= BorrowedThreads::kMinPartWork / 2.0) {
    return BorrowedThreads(rows.scratch(), 2).ForEach(2, run_direction);
  }
  for (int direction = 0; direction < std::ssize(layers); ++direction) {
    GRUVE_RETURN_IF_ERROR(run_direction(direction, 0, rows.scratch()));
  }
  return absl::OkStatus();
}

absl::StatusOr<RecurrentOperands> ReadRecurrentInputs(OpContext& context, const CellOperator& op,
                                                      const RecurrentSpec& spec) {
  RecurrentOperands operands = {.x = context.input(kCellX),
                                .initial_state = context.input(kCellInitialState),
                                .initial_cell = context.input(op.initial_cell),
                                .lengths = context.input(kCellLengths),
                                .mask = context.input(op.mask)};
  if (operands.x.rank() != 3 || operands.x.size(2) != spec.shape.input_size) {
    return Invalid("its input has shape ", ShapeToString(operands.x.shape()), ", expected [",
                   spec.batch_major ? "batch,time," : "time,batch,", spec.shape.input_size, "]");
  }
  const Shape frames_and_batch = operands.x.dims.Without(2).Sizes();
  const int64_t batch = frames_and_batch[spec.batch_major ? 0 : 1];
  Shape state = {spec.directions, batch, spec.shape.state_size};
  if (spec.batch_major) std::swap(state[0], state[1]);
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(kCellInitialState, state, "its initial state"));
  state[2] = spec.shape.units;
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(op.initial_cell, state, "its initial cell state"));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(kCellLengths, {batch}, "its list of lengths"));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(op.mask, frames_and_batch, "its mask"));

  for (Value* value : {&operands.x, &operands.initial_state, &operands.initial_cell}) {
    GRUVE_ASSIGN_OR_RETURN(*value, context.WithUnitStride(*value));
  }
  if (spec.batch_major) {
    for (Value* value :
         {&operands.x, &operands.initial_state, &operands.initial_cell, &operands.mask}) {
      if (value->is_present()) *value = value->Transposed({1, 0, 2});
    }
  }
  return operands;
}

absl::Status AddRecurrentOutputs(OpContext& context, const RecurrentSpec& spec,
                                 RecurrentOperands& operands) {
  const int64_t frames = operands.x.size(0);
  const int64_t batch = operands.x.size(1);
  const auto add_state = [&](CellOutput output, int64_t size, Value& state) -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(
        state, context.NewTemporary(DataType::kFloat32, {spec.directions, batch, size}));
    return context.SetOutput(output, spec.batch_major ? state.Transposed({1, 0, 2}) : state);
  };
  GRUVE_RETURN_IF_ERROR(add_state(kCellFinalState, spec.shape.state_size, operands.final_state));
  if (spec.shape.has_cell_state) {
    GRUVE_RETURN_IF_ERROR(add_state(kLstmFinalCell, spec.shape.units, operands.final_cell));
  }
  if (!context.WantsOutput(kCellY)) return absl::OkStatus();
  // Directions lie side by side, which is how the next layer reads them.
  GRUVE_ASSIGN_OR_RETURN(
      operands.y, context.NewTemporary(DataType::kFloat32,
                                       {frames, batch, spec.directions, spec.shape.state_size}));
  return context.SetOutput(
      kCellY, operands.y.Transposed(spec.batch_major ? Shape{1, 0, 2, 3} : Shape{0, 2, 1, 3}));
}

void DeclareRecurrentAxes(OpContext& context, const CellOperator& op, const RecurrentSpec& spec) {
  const int time = spec.batch_major ? 1 : 0;
  const int batch = 1 - time;
  AxisUse along_time = {
      .axis = time, .kind = AxisUse::Kind::kRecurrent, .output_axis = time, .output = kCellY};
  if (spec.direction != "forward" || context.input(kCellLengths).is_present()) {
    along_time.kind = AxisUse::Kind::kMixed;
    along_time.reason = spec.direction != "forward" ? "runs backward in time"
                                                    : "takes the lengths of whole sequences";
  } else if (spec.masked_output == MaskedOutput::kPrevious) {
    along_time.kind = AxisUse::Kind::kMixed;
    along_time.reason = "has both a mask and an initial state";
  }
  const int last_state = op.has_cell_state() ? kLstmFinalCell : kCellFinalState;
  for (const int input : {int{kCellX}, op.mask}) {
    along_time.input = input;
    context.DeclareAxis(along_time);
    for (int state = kCellFinalState; state <= last_state; ++state) {
      context.DeclareAxis({.input = input,
                           .axis = time,
                           .kind = along_time.kind,
                           .output = state,
                           .reason = along_time.reason});
    }
  }
  // A layer along another axis, such as frequency, has the frames in its batch.
  for (const int input :
       std::array<int, 5>{kCellX, op.mask, kCellInitialState, op.initial_cell, kCellLengths}) {
    if (input == kNoCellInput) continue;
    const int axis = input == kCellLengths ? 0 : batch;
    context.DeclareAxis({.input = input, .axis = axis, .output_axis = 2 * batch, .output = kCellY});
    for (int state = kCellFinalState; state <= last_state; ++state) {
      context.DeclareAxis({.input = input, .axis = axis, .output_axis = batch, .output = state});
    }
  }
}

absl::Status PlanRecurrent(const CellOperator& op, OpContext& context) {
  for (int input = 0; input < context.input_count(); ++input) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(input, input == kCellLengths ? DataType::kInt32
                                                    : input == op.mask    ? DataType::kBool
                                                                          : DataType::kFloat32));
  }
  const auto shapes = MapNodeWeights(op, [&](int input) { return context.input(input).dims; });
  GRUVE_ASSIGN_OR_RETURN(const RecurrentSpec spec, ReadRecurrentSpec(op, context.node(), shapes));
  GRUVE_ASSIGN_OR_RETURN(RecurrentOperands operands, ReadRecurrentInputs(context, op, spec));
  GRUVE_RETURN_IF_ERROR(AddRecurrentOutputs(context, spec, operands));
  DeclareRecurrentAxes(context, op, spec);

  const EngineOptions options = context.engine_options();
  const double work = static_cast<double>(operands.x.dims.CountBetween(0, 2)) *
                      static_cast<double>(spec.directions * spec.shape.WeightCount());
  if (context.AreWeights({kCellW, kCellR, kCellBias, op.peepholes, op.projection})) {
    const auto constant = [&](int index) {
      return context.input(index).is_present() ? context.input(index).constant() : Tensor();
    };
    GRUVE_ASSIGN_OR_RETURN(const auto layers, context.PackOnce<DirectionLayers>([&] {
      return PackDirections(op, context.attributes(), spec, MapNodeWeights(op, constant), options);
    }));
    return context.Emit(
        [=](const Rows& rows) {
          return RunDirections(spec, *layers, operands, rows, 0, rows.count());
        },
        work);
  }
  // The weights are inputs, so each row has its own to pack.
  const auto weights = MapNodeWeights(op, [&](int input) { return context.input(input); });
  return context.Emit(
      [=, attributes = context.attributes()](const Rows& rows) -> absl::Status {
        for (int64_t row = 0; row < rows.count(); ++row) {
          const auto own = [&](const Value& value) {
            return value.is_present() ? rows[value].At(row) : Tensor();
          };
          const auto& [w, r, bias, peepholes, projection] = weights;
          const NodeWeights<Tensor> tensors = {own(w), own(r), own(bias), own(peepholes),
                                               own(projection)};
          GRUVE_ASSIGN_OR_RETURN(const DirectionLayers layers,
                                 PackDirections(op, attributes, spec, tensors, options));
          GRUVE_RETURN_IF_ERROR(RunDirections(spec, layers, operands, rows, row, 1));
        }
        return absl::OkStatus();
      },
      work);
}

absl::StatusOr<LayerSummary> SummarizeRecurrent(const CellOperator& op, const Graph& graph,
                                                const Node& node, PackedWeights& packed) {
  constexpr int64_t kTypicalFrames = 100;
  const Attributes& attributes = node.attributes;
  LayerSummary layer = {.hidden_size = attributes.Int("hidden_size", 0),
                        .direction = attributes.String("direction", "forward"),
                        .reset_after = attributes.Int("linear_before_reset", 0) != 0,
                        .peepholes = node.input(op.peepholes) != kNoValue,
                        .coupled_gates = attributes.Int("input_forget", 0) != 0,
                        .engine = packed.options().engine};
  // Planning reports weights of another type.
  bool can_pack = true;
  const auto weights = MapNodeWeights(op, [&](int input) {
    if (node.input(input) == kNoValue) return Tensor();
    const Tensor* constant = graph.ConstantOf(node.input(input));
    can_pack = can_pack && constant != nullptr && constant->type() == DataType::kFloat32;
    return constant != nullptr ? *constant : Tensor();
  });
  if (!can_pack) return layer;
  const auto& [w, r, bias, peepholes, projection] = weights;
  const NodeWeights<Dims> shapes = {w.dims(), r.dims(), bias.dims(), peepholes.dims(),
                                    projection.dims()};
  GRUVE_ASSIGN_OR_RETURN(const RecurrentSpec spec, ReadRecurrentSpec(op, node, shapes));
  GRUVE_ASSIGN_OR_RETURN(const auto layers, packed.GetOrPack<DirectionLayers>(node.id, [&] {
    return PackDirections(op, attributes, spec, weights, packed.options());
  }));
  layer.input_size = spec.shape.input_size;
  layer.hidden_size = spec.shape.units;
  if (spec.shape.has_projection) layer.projection_size = spec.shape.state_size;
  layer.engine = layers->front()->EngineFor(kTypicalFrames, 1);
  return layer;
}

template <const CellOperator& kOperator>
absl::Status PlanCell(OpContext& context) {
  return PlanRecurrent(kOperator, context);
}

template <const CellOperator& kOperator>
absl::StatusOr<LayerSummary> SummarizeCell(const Graph& graph, const Node& node,
                                           PackedWeights& packed) {
  return SummarizeRecurrent(kOperator, graph, node, packed);
}

constexpr RecurrentState kSingleState[] = {{kCellInitialState, kCellFinalState}};
constexpr RecurrentState kLstmStates[] = {{kCellInitialState, kCellFinalState, "_h"},
                                          {kLstmInitialCell, kLstmFinalCell, "_c"}};
constexpr Recurrence kGruRecurrence = {"gru_", kCellX, kSingleState, SummarizeCell<kGruOperator>};
constexpr Recurrence kLstmRecurrence = {"lstm_", kCellX, kLstmStates, SummarizeCell<kLstmOperator>};
constexpr Recurrence kRnnRecurrence = {"rnn_", kCellX, kSingleState, SummarizeCell<kRnnOperator>};

}  // namespace

#define GRUVE_CELL_ATTRIBUTES                                                                     \
  "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i layout:i " \
  "masked_output:s"

constexpr std::initializer_list<Operator> kRecurrentOperators = {
    {.name = "GRU",
     .plan = PlanCell<kGruOperator>,
     .min_inputs = 3,
     .max_inputs = 7,
     .attributes = GRUVE_CELL_ATTRIBUTES " linear_before_reset:i",
     .packed_inputs = {kCellW, kCellR},
     .max_outputs = 2,
     .recurrence = &kGruRecurrence},
    {.name = "LSTM",
     .plan = PlanCell<kLstmOperator>,
     .min_inputs = 3,
     .max_inputs = 10,
     .attributes = GRUVE_CELL_ATTRIBUTES " input_forget:i",
     .packed_inputs = {kCellW, kCellR, kLstmProjection},
     .max_outputs = 3,
     .recurrence = &kLstmRecurrence},
    {.name = "RNN",
     .plan = PlanCell<kRnnOperator>,
     .min_inputs = 3,
     .max_inputs = 7,
     .attributes = GRUVE_CELL_ATTRIBUTES,
     .packed_inputs = {kCellW, kCellR},
     .max_outputs = 2,
     .recurrence = &kRnnRecurrence},
};

#undef GRUVE_CELL_ATTRIBUTES

}  // namespace gruve
