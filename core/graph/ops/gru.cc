// The GRU operator: it reads a node's attributes and weights, and runs the engines of core/gru.

#include <algorithm>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/activation.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/borrowed_threads.h"

namespace gruve {
namespace {

// The operands of a GRU node. They are ONNX's, and then a bool mask [T,B] of the frames to take.
enum GruInput { kGruX, kGruW, kGruR, kGruBias, kGruLengths, kGruInitialState, kGruMask };
enum GruOutput { kGruY, kGruFinalState };

// What Y holds at a masked frame. The attribute "masked_output", which ONNX lacks, names it.
enum class MaskedOutput : uint8_t {
  kZero,
  kState,
  // Y is zero until the first unmasked frame, and then holds the state.
  kPrevious,
};

struct GruSpec {
  // "forward", "reverse" or "bidirectional".
  std::string direction;
  // Whether the batch is the first axis of X, Y and the states.
  bool batch_major = false;
  MaskedOutput masked_output = MaskedOutput::kZero;
  std::vector<GruCell> cells;

  bool RunsBackward(size_t index) const { return direction == "reverse" || index == 1; }
};

// One layer for each direction.
using GruLayers = std::vector<std::unique_ptr<const GruLayer>>;

// The lists of parameters have entries only for the activations that take them.
absl::Status ReadGruActivations(const Attributes& attributes, std::vector<GruCell>& cells) {
  const auto* names = attributes.Get<std::vector<std::string>>("activations");
  if (names == nullptr || names->empty()) return absl::OkStatus();
  if (names->size() != 2 * cells.size()) {
    return Malformed("it has ", names->size(), " activations, expected ", 2 * cells.size());
  }
  const std::array lists = {attributes.Get<std::vector<float>>("activation_alpha"),
                            attributes.Get<std::vector<float>>("activation_beta")};
  std::array<size_t, 2> taken = {0, 0};
  for (size_t index = 0; index < names->size(); ++index) {
    const NamedActivation* named = FindActivation((*names)[index]);
    if (named == nullptr)
      return Unsupported("activation ", Quoted((*names)[index]), " is unsupported");
    GruCell& cell = cells[index / 2];
    Activation& activation = index % 2 == 0 ? cell.gate_activation : cell.candidate_activation;
    activation = named->defaults;
    for (int parameter = 0; parameter < named->parameter_count; ++parameter) {
      const std::vector<float>* list = lists[parameter];
      if (list == nullptr || taken[parameter] == list->size()) continue;
      (parameter == 0 ? activation.alpha : activation.beta) = (*list)[taken[parameter]++];
    }
  }
  return absl::OkStatus();
}

// Checks the attributes against the shapes of the weights. `bias` may be undefined.
absl::StatusOr<GruSpec> ReadGruSpec(const Node& node, const Dims& w, const Dims& r,
                                    const Dims& bias) {
  const Attributes& attributes = node.attributes;
  GruSpec spec = {.direction = attributes.String("direction", "forward"),
                  .batch_major = RecurrentTimeAxis(node) == 1};
  const int64_t directions = spec.direction == "bidirectional" ? 2 : 1;
  if (directions == 1 && spec.direction != "forward" && spec.direction != "reverse") {
    return Malformed("its direction is ", Quoted(spec.direction),
                     ", expected forward, reverse or bidirectional");
  }
  const std::string masked_output = attributes.String("masked_output", "zero");
  if (masked_output == "state") spec.masked_output = MaskedOutput::kState;
  if (masked_output == "previous") spec.masked_output = MaskedOutput::kPrevious;
  const int64_t hidden = r.rank() == 3 ? r.size(2) : 0;
  const int64_t input = w.rank() == 3 ? w.size(2) : 0;
  if (hidden == 0 || input == 0 || attributes.Int("hidden_size", hidden) != hidden ||
      w.Sizes() != Shape{directions, 3 * hidden, input} ||
      r.Sizes() != Shape{directions, 3 * hidden, hidden} ||
      (bias.IsDefined() && bias.Sizes() != Shape{directions, 6 * hidden})) {
    return Malformed("its weights have shapes W ", ShapeToString(w.Sizes()), ", R ",
                     ShapeToString(r.Sizes()), " and B ", ShapeToString(bias.Sizes()),
                     ", expected [D,3H,input], [D,3H,H] and [D,6H] for D = ", directions,
                     " and H = ", attributes.Int("hidden_size", hidden));
  }

  GruCell cell = {.input_size = input, .hidden_size = hidden};
  cell.reset =
      attributes.Int("linear_before_reset", 0) != 0 ? ResetForm::kAfter : ResetForm::kBefore;
  if (const auto* clip = attributes.Get<float>("clip")) {
    if (!(*clip > 0)) return Malformed("its clip is ", *clip, ", expected a positive number");
    cell.clip = *clip;
  }
  spec.cells.assign(directions, cell);
  GRUVE_RETURN_IF_ERROR(ReadGruActivations(attributes, spec.cells));
  return spec;
}

absl::StatusOr<GruLayers> PackGruLayers(const GruSpec& spec, const Tensor& w, const Tensor& r,
                                        const Tensor& bias, const EngineOptions& options) {
  GruLayers layers;
  for (int direction = 0; direction < std::ssize(spec.cells); ++direction) {
    const GruCell& cell = spec.cells[direction];
    const auto part = [&](const Tensor& all, int index) {
      return all.At(direction).Slice(0, index * cell.hidden_size, cell.hidden_size);
    };
    GruWeights weights;
    for (int gate = 0; gate < kGateCount; ++gate) {
      weights.input[gate] = part(w, gate).Transposed({1, 0});
      weights.hidden[gate] = part(r, gate).Transposed({1, 0});
      if (!bias.IsDefined()) continue;
      weights.input_bias[gate] = part(bias, gate);
      weights.hidden_bias[gate] = part(bias, kGateCount + gate);
    }
    GRUVE_ASSIGN_OR_RETURN(layers.emplace_back(), PackGruLayer(cell, weights, options));
  }
  return layers;
}

// A GRU node's tensors, seen time-major whatever its layout.
struct GruOperands {
  Value x;              // [T,B,I]
  Value initial_state;  // [D,B,H]
  Value lengths;        // [B]
  Value mask;           // [T,B]
  Value y;              // [T,B,D,H]
  Value final_state;    // [D,B,H]
};

// The engines write zeros at masked frames. This replaces them with the previous frame's output.
void FillMaskedFrames(const GruPass& pass, bool from_initial_state) {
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

absl::Status RunGru(const GruSpec& spec, const GruLayers& layers, const GruOperands& operands,
                    const Rows& rows, int64_t first, int64_t count) {
  const auto chosen = [&](const Value& value) {
    return value.is_present() ? rows[value].Slice(0, first, count) : Tensor();
  };
  const auto run_direction = [&](int64_t direction, int /*thread*/, Scratch& scratch) {
    const auto of_direction = [&](const Value& value, int axis) {
      return value.is_present() ? chosen(value).At(direction, axis + 1) : Tensor();
    };
    const GruPass pass = {.input = chosen(operands.x),
                          .initial_state = of_direction(operands.initial_state, 0),
                          .lengths = chosen(operands.lengths),
                          .mask = chosen(operands.mask),
                          .reverse = spec.RunsBackward(static_cast<int>(direction)),
                          .output = of_direction(operands.y, 2),
                          .final_state = of_direction(operands.final_state, 0)};
    GRUVE_RETURN_IF_ERROR(layers[direction]->Run(pass, scratch));
    if (spec.masked_output != MaskedOutput::kZero && pass.mask.IsDefined() &&
        pass.output.IsDefined()) {
      FillMaskedFrames(pass, spec.masked_output == MaskedOutput::kState);
    }
    return absl::OkStatus();
  };
  const GruCell& cell = spec.cells[0];
  const double work =
      static_cast<double>(count * operands.x.dims.CountBetween(0, 2)) *
      static_cast<double>(3 * cell.hidden_size * (cell.input_size + cell.hidden_size));
  // Frames run serially, so a second thread pays off sooner than in a dense layer.
  if (layers.size() == 2 && work >= BorrowedThreads::kMinPartWork / 2.0) {
    return BorrowedThreads(rows.scratch(), 2).ForEach(2, run_direction);
  }
  for (int direction = 0; direction < std::ssize(layers); ++direction) {
    GRUVE_RETURN_IF_ERROR(run_direction(direction, 0, rows.scratch()));
  }
  return absl::OkStatus();
}

absl::StatusOr<GruOperands> ReadGruInputs(OpContext& context, const GruSpec& spec) {
  const GruCell& cell = spec.cells[0];
  GruOperands operands = {.x = context.input(kGruX),
                          .initial_state = context.input(kGruInitialState),
                          .lengths = context.input(kGruLengths),
                          .mask = context.input(kGruMask)};
  if (operands.x.rank() != 3 || operands.x.size(2) != cell.input_size) {
    return Invalid("its input has shape ", ShapeToString(operands.x.shape()), ", expected [",
                   spec.batch_major ? "batch,time," : "time,batch,", cell.input_size, "]");
  }
  const Shape frames_and_batch = operands.x.dims.Without(2).Sizes();
  const int64_t batch = frames_and_batch[spec.batch_major ? 0 : 1];
  Shape state = {std::ssize(spec.cells), batch, cell.hidden_size};
  if (spec.batch_major) std::swap(state[0], state[1]);
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(kGruInitialState, state, "its initial state"));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(kGruLengths, {batch}, "its list of lengths"));
  GRUVE_RETURN_IF_ERROR(context.ExpectShape(kGruMask, frames_and_batch, "its mask"));

  GRUVE_ASSIGN_OR_RETURN(operands.x, context.WithUnitStride(operands.x));
  GRUVE_ASSIGN_OR_RETURN(operands.initial_state, context.WithUnitStride(operands.initial_state));
  if (spec.batch_major) {
    for (Value* value : {&operands.x, &operands.initial_state, &operands.mask}) {
      if (value->is_present()) *value = value->Transposed({1, 0, 2});
    }
  }
  return operands;
}

absl::Status AddGruOutputs(OpContext& context, const GruSpec& spec, GruOperands& operands) {
  const int64_t frames = operands.x.size(0);
  const int64_t batch = operands.x.size(1);
  const int64_t directions = std::ssize(spec.cells);
  const int64_t hidden = spec.cells[0].hidden_size;
  GRUVE_ASSIGN_OR_RETURN(operands.final_state,
                         context.NewTemporary(DataType::kFloat32, {directions, batch, hidden}));
  GRUVE_RETURN_IF_ERROR(context.SetOutput(
      kGruFinalState,
      spec.batch_major ? operands.final_state.Transposed({1, 0, 2}) : operands.final_state));
  if (!context.WantsOutput(kGruY)) return absl::OkStatus();
  // Directions lie side by side, which is how the next layer reads them.
  GRUVE_ASSIGN_OR_RETURN(
      operands.y, context.NewTemporary(DataType::kFloat32, {frames, batch, directions, hidden}));
  return context.SetOutput(
      kGruY, operands.y.Transposed(spec.batch_major ? Shape{1, 0, 2, 3} : Shape{0, 2, 1, 3}));
}

void DeclareGruAxes(OpContext& context, const GruSpec& spec) {
  const int time = spec.batch_major ? 1 : 0;
  const int batch = 1 - time;
  AxisUse along_time = {
      .axis = time, .kind = AxisUse::Kind::kRecurrent, .output_axis = time, .output = kGruY};
  if (spec.direction != "forward" || context.input(kGruLengths).is_present()) {
    along_time.kind = AxisUse::Kind::kMixed;
    along_time.reason = spec.direction != "forward" ? "runs backward in time"
                                                    : "takes the lengths of whole sequences";
  } else if (spec.masked_output == MaskedOutput::kPrevious) {
    along_time.kind = AxisUse::Kind::kMixed;
    along_time.reason = "has both a mask and an initial state";
  }
  for (const int input : {kGruX, kGruMask}) {
    along_time.input = input;
    context.DeclareAxis(along_time);
    context.DeclareAxis({.input = input,
                         .axis = time,
                         .kind = along_time.kind,
                         .output = kGruFinalState,
                         .reason = along_time.reason});
  }
  // A GRU along another axis, such as frequency, has the frames in its batch.
  for (const int input : {kGruX, kGruMask, kGruInitialState, kGruLengths}) {
    const int axis = input == kGruLengths ? 0 : batch;
    context.DeclareAxis({.input = input, .axis = axis, .output_axis = 2 * batch, .output = kGruY});
    context.DeclareAxis(
        {.input = input, .axis = axis, .output_axis = batch, .output = kGruFinalState});
  }
}

absl::Status PlanGru(OpContext& context) {
  for (const int input : {kGruX, kGruW, kGruR, kGruBias, kGruInitialState}) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(input, DataType::kFloat32));
  }
  GRUVE_RETURN_IF_ERROR(context.ExpectType(kGruLengths, DataType::kInt32));
  GRUVE_RETURN_IF_ERROR(context.ExpectType(kGruMask, DataType::kBool));
  const Value& w = context.input(kGruW);
  const Value& r = context.input(kGruR);
  const Value& bias = context.input(kGruBias);
  GRUVE_ASSIGN_OR_RETURN(const GruSpec spec,
                         ReadGruSpec(context.node(), w.dims, r.dims, bias.dims));
  GRUVE_ASSIGN_OR_RETURN(GruOperands operands, ReadGruInputs(context, spec));
  GRUVE_RETURN_IF_ERROR(AddGruOutputs(context, spec, operands));
  DeclareGruAxes(context, spec);

  const EngineOptions options = context.engine_options();
  const double work = static_cast<double>(operands.x.dims.CountBetween(0, 2)) *
                      static_cast<double>(w.element_count() + r.element_count());
  if (context.AreWeights({kGruW, kGruR, kGruBias})) {
    const auto pack = [&] {
      return PackGruLayers(spec, w.constant(), r.constant(),
                           bias.is_present() ? bias.constant() : Tensor(), options);
    };
    GRUVE_ASSIGN_OR_RETURN(const auto layers, context.PackOnce<GruLayers>(pack));
    return context.Emit(
        [=](const Rows& rows) { return RunGru(spec, *layers, operands, rows, 0, rows.count()); },
        work);
  }
  // The weights are inputs, so each row has its own to pack.
  return context.Emit(
      [=](const Rows& rows) -> absl::Status {
        for (int64_t row = 0; row < rows.count(); ++row) {
          const Tensor own_bias = bias.is_present() ? rows[bias].At(row) : Tensor();
          GRUVE_ASSIGN_OR_RETURN(
              const GruLayers layers,
              PackGruLayers(spec, rows[w].At(row), rows[r].At(row), own_bias, options));
          GRUVE_RETURN_IF_ERROR(RunGru(spec, layers, operands, rows, row, 1));
        }
        return absl::OkStatus();
      },
      work);
}

absl::StatusOr<LayerSummary> SummarizeGru(const Graph& graph, const Node& node,
                                          PackedWeights& weights) {
  constexpr int64_t kTypicalFrames = 100;
  LayerSummary gru = {.hidden_size = node.attributes.Int("hidden_size", 0),
                      .direction = node.attributes.String("direction", "forward"),
                      .reset_after = node.attributes.Int("linear_before_reset", 0) != 0,
                      .engine = weights.options().engine};
  const Tensor* w = graph.ConstantOf(node.input(kGruW));
  const Tensor* r = graph.ConstantOf(node.input(kGruR));
  const Tensor* given_bias = graph.ConstantOf(node.input(kGruBias));
  if (w == nullptr || r == nullptr || (given_bias == nullptr && node.input(kGruBias) != kNoValue)) {
    return gru;
  }
  const Tensor bias = given_bias != nullptr ? *given_bias : Tensor();
  GRUVE_ASSIGN_OR_RETURN(const GruSpec spec, ReadGruSpec(node, w->dims(), r->dims(), bias.dims()));
  GRUVE_ASSIGN_OR_RETURN(const auto layers, weights.GetOrPack<GruLayers>(node.id, [&] {
    return PackGruLayers(spec, *w, *r, bias, weights.options());
  }));
  gru.input_size = spec.cells[0].input_size;
  gru.hidden_size = spec.cells[0].hidden_size;
  gru.engine = layers->front()->EngineFor(kTypicalFrames, 1);
  return gru;
}

constexpr RecurrentState kGruStates[] = {{kGruInitialState, kGruFinalState}};
constexpr Recurrence kGruRecurrence = {"gru_", kGruX, kGruStates, SummarizeGru};

}  // namespace

constexpr std::initializer_list<Operator> kGruOperators = {
    {.name = "GRU",
     .plan = PlanGru,
     .min_inputs = 3,
     .max_inputs = 7,
     .attributes = "activation_alpha:F activation_beta:F activations:S clip:f direction:s "
                   "hidden_size:i layout:i linear_before_reset:i masked_output:s",
     .packed_inputs = {kGruW, kGruR},
     .max_outputs = 2,
     .recurrence = &kGruRecurrence},
};

}  // namespace gruve
