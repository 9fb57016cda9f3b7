// Plans and runs the recurrent operators, GRU, LSTM and RNN, on the engines of core/recurrent.

#include <algorithm>
#include <array>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/recurrent_spec.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/borrowed_threads.h"

namespace gruve {
namespace {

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
constexpr Recurrence kGruRecurrence = {"gru_", kCellX, kSingleState, SummarizeCell<kGruOperator>,
                                       kCellInitialState + 1};
constexpr Recurrence kLstmRecurrence = {"lstm_", kCellX, kLstmStates, SummarizeCell<kLstmOperator>,
                                        kLstmMask};
constexpr Recurrence kRnnRecurrence = {"rnn_", kCellX, kSingleState, SummarizeCell<kRnnOperator>,
                                       kCellInitialState + 1};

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
