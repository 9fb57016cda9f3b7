// A loop that becomes a cell is compared with the same loop unrolled.

#include <array>

#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

enum class LoopCell : uint8_t { kGruResetAfter, kGruResetBefore, kLstm, kRnn };
enum class LoopMask : uint8_t { kNone, kGivesState, kGivesZero, kGivesPrevious };
// Where the factor of each frame comes from.
enum class LoopDropout : uint8_t { kNone, kLikeFrame, kConstant, kLikeFirstFrame };

constexpr LoopCell kLoopCells[] = {LoopCell::kGruResetAfter, LoopCell::kGruResetBefore,
                                   LoopCell::kLstm, LoopCell::kRnn};

// A loop over x [time,batch,4] in the shape that tf2onnx gives a Keras cell of 3 units.
struct KerasLoop {
  LoopCell cell = LoopCell::kGruResetAfter;
  bool bias = true;
  bool hard_gates = false;
  LoopMask mask = LoopMask::kNone;
  LoopDropout dropout = LoopDropout::kNone;
  Shape constant_factor_shape = {4};
  // For kLikeFirstFrame: whether the factors keep a time axis of size 1.
  bool factors_keep_time_axis = false;
  int64_t batch = 2;
  Shape state_shape = {2, 3};
  bool output_gains_axis = false;
  // If it is set, the node is a Scan with these further attributes.
  std::optional<Attributes> scan;
  // Each of these makes it something other than a cell.
  float one = 1;
  float dropout_factor = 1;
  int64_t first_frame = 0;
  bool stops_early = false;
  bool masks_only_hidden = false;
  // Giving the counter keeps the loop.
  bool gives_counter = false;

  static ValueId Number(GraphBuilder& b, float value) {
    return b.graph.AddConstant(Must(Create({}, {value})));
  }
  static ValueId Index(GraphBuilder& b, int64_t value) {
    return b.graph.AddConstant(Must(CreateInts({}, {value})));
  }
  ValueId FactorsLike(GraphBuilder& b, ValueId value) const {
    return b.Op("Expand", {Number(b, dropout_factor), b.Op("Shape", {value})});
  }

  // Returns the new hidden state and the new cell state.
  std::pair<ValueId, ValueId> Step(GraphBuilder& b, ValueId frame, ValueId h, ValueId c) const {
    const auto dense = [&](ValueId input, const Shape& shape) {
      const ValueId product = b.Op("MatMul", {input, b.Weights(shape)});
      return bias ? b.Op("Add", {product, b.Weights({shape[1]})}) : product;
    };
    const auto part = [&](ValueId all, int64_t index) {
      return b.Op("Slice", {all, b.Ints({3 * index}), b.Ints({3 * index + 3}),
                            b.Ints({factors_keep_time_axis ? -1 : 1})});
    };
    const ValueId of_frame = dense(frame, {4, 12});
    const ValueId of_state = dense(h, {3, 12});
    const auto sum = [&](int64_t index) {
      return b.Op("Add", {part(of_frame, index), part(of_state, index)});
    };
    const auto gate = [&](int64_t index) {
      if (!hard_gates) return b.Op("Sigmoid", {sum(index)});
      const ValueId line =
          b.Op("Add", {b.Op("Mul", {sum(index), Number(b, 0.2F)}), Number(b, 0.5F)});
      return b.Op("Max", {b.Op("Min", {line, Number(b, 1)}), Number(b, 0)});
    };
    if (cell == LoopCell::kRnn) return {b.Op("Mul", {gate(0), Number(b, one)}), c};
    if (cell == LoopCell::kLstm) {
      const ValueId kept = b.Op("Mul", {b.Op("Mul", {gate(1), Number(b, one)}), c});
      const ValueId next = b.Op("Add", {kept, b.Op("Mul", {gate(0), b.Op("Tanh", {sum(2)})})});
      return {b.Op("Mul", {gate(3), b.Op("Softsign", {next})}), next};
    }
    const ValueId update = gate(0);
    const ValueId recalled = cell == LoopCell::kGruResetAfter
                                 ? b.Op("Mul", {gate(1), part(of_state, 2)})
                                 : dense(b.Op("Mul", {gate(1), h}), {3, 3});
    const ValueId candidate = b.Op("Tanh", {b.Op("Add", {part(of_frame, 2), recalled})});
    const ValueId added = b.Op("Mul", {b.Op("Sub", {Number(b, one), update}), candidate});
    return {b.Op("Add", {b.Op("Mul", {update, h}), added}), c};
  }

  std::shared_ptr<const Graph> Body() const {
    GraphBuilder b;
    b.graph.next_node_id = 1000;
    for (int unused = 0; unused < (scan ? 0 : 2); ++unused) b.graph.AddInput({});
    std::array<ValueId, 8> inputs{};
    for (ValueId& input : inputs) input = b.graph.AddInput({});
    const auto [counter, h, c, held, x, flags, limit, outer_factors] = inputs;
    ValueId frame = scan ? x : b.Op("Gather", {x, counter});
    if (dropout == LoopDropout::kLikeFrame) frame = b.Op("Mul", {frame, FactorsLike(b, frame)});
    if (dropout == LoopDropout::kLikeFirstFrame) frame = b.Op("Mul", {outer_factors, frame});
    if (dropout == LoopDropout::kConstant) {
      const ValueId shape = b.Ints(constant_factor_shape);
      frame = b.Op("Mul", {frame, b.Op("Expand", {Number(b, dropout_factor), shape})});
    }
    auto [next_h, next_c] = Step(b, frame, h, c);
    ValueId output = next_h;
    if (mask != LoopMask::kNone) {
      const ValueId flag = scan ? flags : b.Op("Gather", {flags, counter});
      output = b.Op("Where", {flag, next_h, held});
      next_h = b.Op("Where", {flag, next_h, h});
      if (!masks_only_hidden) next_c = b.Op("Where", {flag, next_c, c});
      if (mask == LoopMask::kGivesState) output = next_h;
    }
    const ValueId counted = b.Op("Add", {counter, Index(b, 1)});
    const ValueId done = stops_early ? b.Op("Add", {counted, Index(b, 1)}) : counted;
    if (!scan) b.Output("", b.Op("Less", {done, limit}));
    const ValueId next_held = mask == LoopMask::kGivesPrevious ? output : held;
    if (output_gains_axis) output = b.Op("Unsqueeze", {output, b.Ints({0})});
    for (const ValueId value : {counted, next_h, next_c, next_held, b.Op("Identity", {output})}) {
      b.Output("", value);
    }
    return std::make_shared<const Graph>(b.graph);
  }

  std::shared_ptr<const Model> Compile() const {
    GraphBuilder b;
    const ValueId given = b.Input("x", {-1, batch, 4});
    const bool batch_major = scan && scan->Has("scan_input_axes");
    const ValueId x = batch_major ? b.Op("Transpose", {given}, {{"perm", Shape{1, 0, 2}}}) : given;
    // ONNX Runtime's optimiser writes the default of "start" out.
    const ValueId shape = b.Op("Shape", {given}, {{"start", int64_t{0}}});
    const ValueId frames = b.Op("Gather", {shape, Index(b, 0)});
    const ValueId flags = b.Op("Greater", {b.Op("ReduceSum", {x, b.Ints({-1})}), b.Weights({})});
    const ValueId first = factors_keep_time_axis ? b.Ints({0}) : Index(b, 0);
    const ValueId factors = FactorsLike(b, b.Op("Gather", {given, first}));
    Node node = {
        .op = scan ? "Scan" : "Loop",
        .inputs = {Index(b, first_frame), b.Weights(state_shape), b.Weights(state_shape),
                   b.graph.AddConstant(Must(Zeros(state_shape))), x, flags, frames, factors},
        .attributes = scan.value_or(Attributes())};
    node.attributes.Set("body", Body());
    node.attributes.Set("captured", int64_t{scan ? 2 : 4});
    if (scan) {
      node.attributes.Set("num_scan_inputs", int64_t{2});
    } else {
      node.inputs.insert(node.inputs.begin(), {kNoValue, b.Op("Less", {Index(b, 0), frames})});
    }
    for (int output = 0; output < 5; ++output) node.outputs.push_back(b.graph.AddValue());
    b.graph.AddNode(node);
    b.Output("all", node.outputs[4]);
    b.Output("last", node.outputs[1]);
    if (cell == LoopCell::kLstm) b.Output("cell", node.outputs[2]);
    if (gives_counter) b.Output("counter", node.outputs[0]);
    return b.Compile();
  }

  NamedTensors Inputs() const { return {{"x", Must(Random({11, batch, 4}, 3, -4, 4))}}; }
};

bool HasCellNode(const Model& model) {
  return model.outputs_and_final_states().size() > model.outputs().size();
}

void ExpectBecomesACell(KerasLoop loop, bool streams = true) {
  const auto recovered = loop.Compile();
  loop.gives_counter = true;
  const auto unrolled = loop.Compile();
  ASSERT_TRUE(HasCellNode(*recovered));
  ASSERT_FALSE(HasCellNode(*unrolled));
  const NamedTensors expected = RunWhole(*unrolled, loop.Inputs());
  for (const auto& [name, tensor] : RunWhole(*recovered, loop.Inputs())) {
    EXPECT_TRUE(IsClose(tensor, *FindTensor(expected, name))) << name;
  }
  if (streams) {
    EXPECT_TRUE(StreamsLikeWhole(*recovered, loop.Inputs()));
  } else {
    EXPECT_EQ(recovered->streamer(), nullptr);
  }
}

TEST(Loop, BecomesACellThatStreamsAndGivesWhatItsIterationsDo) {
  for (const LoopCell cell : kLoopCells) {
    for (int form = 0; form < 8; ++form) {
      SCOPED_TRACE(absl::StrCat("cell ", static_cast<int>(cell), ", form ", form));
      const auto mask = static_cast<LoopMask>(form / 2);
      ExpectBecomesACell({.cell = cell,
                          .bias = form % 2 == 0,
                          .hard_gates = form % 3 == 0,
                          .mask = mask,
                          .dropout = static_cast<LoopDropout>(form % 4)},
                         /*streams=*/mask != LoopMask::kGivesPrevious);
    }
  }
}

TEST(Loop, BecomesACellIfItIsAScan) {
  const Attributes batch_major = {{"scan_input_axes", Shape{1, -2}},
                                  {"scan_output_axes", Shape{1}}};
  const Attributes reverse = {{"scan_input_directions", Shape{1, 1}},
                              {"scan_output_directions", Shape{1}}};
  for (const LoopCell cell : kLoopCells) {
    SCOPED_TRACE(static_cast<int>(cell));
    ExpectBecomesACell({.cell = cell, .scan = Attributes()});
    ExpectBecomesACell({.cell = cell, .mask = LoopMask::kGivesZero, .scan = batch_major});
    ExpectBecomesACell({.cell = cell, .mask = LoopMask::kGivesState, .scan = reverse},
                       /*streams=*/false);
  }
}

TEST(Loop, CountsANegativeScanAxisFromTheEndOfAReshapedOutput) {
  const auto stacked_along = [](int64_t axis) {
    return KerasLoop{.output_gains_axis = true,
                     .scan = Attributes{{"scan_output_axes", Shape{axis}}}};
  };
  ExpectBecomesACell(stacked_along(-4));
  const KerasLoop loop = stacked_along(-3);
  EXPECT_EQ(RunWhole(*loop.Compile(), loop.Inputs())[0].tensor.shape(), (Shape{1, 11, 2, 3}));
}

TEST(Loop, KeepsTheBroadcastOfAProductWithOnes) {
  ExpectBecomesACell(
      {.dropout = LoopDropout::kConstant, .constant_factor_shape = {2, 4}, .batch = 1});
}

TEST(Loop, StaysALoopIfAProductWithOnesAddsAnAxis) {
  const KerasLoop loop = {.dropout = LoopDropout::kLikeFirstFrame, .factors_keep_time_axis = true};
  EXPECT_EQ(RunWhole(*loop.Compile(), loop.Inputs())[0].tensor.shape(), (Shape{11, 1, 2, 3}));
}

TEST(Loop, StaysALoopUnlessItIsExactlyACell) {
  for (const LoopCell cell : kLoopCells) {
    std::vector<KerasLoop> loops = {
        {.cell = cell, .one = 0.9F},
        {.cell = cell, .first_frame = 1},
        {.cell = cell, .stops_early = true},
        {.cell = cell, .dropout = LoopDropout::kLikeFrame, .dropout_factor = 0.8F},
        {.cell = cell, .dropout = LoopDropout::kConstant, .dropout_factor = 0.8F},
        {.cell = cell, .dropout = LoopDropout::kLikeFirstFrame, .dropout_factor = 0.8F},
        // The loop broadcasts this first state, which a cell's node does not.
        {.cell = cell, .state_shape = {1, 3}},
        {.cell = cell, .scan = Attributes{{"scan_output_directions", Shape{1}}}},
    };
    if (cell == LoopCell::kLstm) {
      loops.push_back({.cell = cell, .mask = LoopMask::kGivesState, .masks_only_hidden = true});
    }
    for (size_t index = 0; index < loops.size(); ++index) {
      SCOPED_TRACE(absl::StrCat("cell ", static_cast<int>(cell), ", loop ", index));
      const KerasLoop& loop = loops[index];
      const auto model = loop.Compile();
      EXPECT_FALSE(HasCellNode(*model));
      EXPECT_EQ(model->streamer(), nullptr);
      const int64_t frames = loop.stops_early || loop.first_frame == 1 ? 10 : 11;
      EXPECT_EQ(RunWhole(*model, loop.Inputs())[0].tensor.shape(), (Shape{frames, 2, 3}));
    }
  }
}

}  // namespace
}  // namespace gruve
