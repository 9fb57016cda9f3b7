// A recurrent operator with two states, which only this file knows. It must load and stream from
// nothing but the facts that it declares.

#include "gmock/gmock.h"
#include "gruve/graph/op_context.h"
#include "gruve/graph/operator.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/elementwise.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

enum TwoStateInput { kInitialC, kSequence, kInitialH };
enum TwoStateOutput { kAllH, kFinalC, kFinalH };

// For each frame of x [time,batch,size]: c = c / 2 + x, and then h = c - h / 4.
absl::Status PlanTwoState(OpContext& context) {
  GRUVE_RETURN_IF_ERROR(context.ExpectRank(kSequence, 3));
  const Value& x = context.input(kSequence);
  const Shape state_shape = {1, x.size(1), x.size(2)};
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewOutput(kAllH, x.type, x.shape()));
  GRUVE_ASSIGN_OR_RETURN(const Value c, context.NewOutput(kFinalC, x.type, state_shape));
  GRUVE_ASSIGN_OR_RETURN(const Value h, context.NewOutput(kFinalH, x.type, state_shape));
  for (const auto& [input, state] : {std::pair(kInitialC, c), std::pair(kInitialH, h)}) {
    const Value& initial = context.input(input);
    GRUVE_RETURN_IF_ERROR(context.ExpectShape(input, state_shape, "an initial state"));
    GRUVE_RETURN_IF_ERROR(
        context.EmitCopy(initial.is_present() ? initial : Value::Constant(Must(Zeros({}))), state));
  }
  context.DeclareAxis({.input = kSequence, .kind = AxisUse::Kind::kRecurrent, .output_axis = 0});
  context.KeepAxes(kSequence, 1, 3);
  return context.Emit([=](const Rows& rows) {
    const Tensor now_c = rows[c.At(0)];
    const Tensor now_h = rows[h.At(0)];
    for (int64_t frame = 0; frame < x.size(0); ++frame) {
      GRUVE_RETURN_IF_ERROR(Multiply(now_c, 0.5F, now_c));
      GRUVE_RETURN_IF_ERROR(Add(now_c, rows[x.At(frame)], now_c));
      GRUVE_RETURN_IF_ERROR(Multiply(now_h, -0.25F, now_h));
      GRUVE_RETURN_IF_ERROR(Add(now_h, now_c, now_h));
      GRUVE_RETURN_IF_ERROR(Copy(now_h, rows[y.At(frame)]));
    }
    return absl::OkStatus();
  });
}

constexpr RecurrentState kTwoStates[] = {{kInitialH, kFinalH, "_h"}, {kInitialC, kFinalC, "_c"}};
constexpr Recurrence kTwoStateRecurrence = {
    "two_", kSequence, kTwoStates,
    [](const Graph&, const Node&, PackedWeights&) -> absl::StatusOr<LayerSummary> {
      return LayerSummary{.direction = "forward"};
    }};
constexpr Operator kTwoStateOperator = {.name = "TwoState",
                                        .plan = PlanTwoState,
                                        .min_inputs = 0,
                                        .max_inputs = 3,
                                        .max_outputs = 3,
                                        .recurrence = &kTwoStateRecurrence};

class TwoStates : public ::testing::Test, public GraphBuilder {
 protected:
  TwoStates() { RegisterOperatorForTesting(kTwoStateOperator); }

  // Returns the node's outputs.
  std::vector<ValueId> Layer(ValueId x, ValueId h = kNoValue, ValueId c = kNoValue) {
    const std::vector<ValueId> outputs = {graph.AddValue(), graph.AddValue(), graph.AddValue()};
    return graph.AddNode({.op = "TwoState", .inputs = {c, x, h}, .outputs = outputs}).outputs;
  }
  ValueId State(const std::string& name) { return Input(name, {1, 1, 4}); }

  static NamedTensors Frames() { return {{"x", Must(Random({23, 1, 4}, 5))}}; }
  static std::string StateOf(const Model& model) {
    if (model.streamer() == nullptr) return model.analysis().obstacle;
    return model.streamer()->default_format()->Describe();
  }

  const ValueId x_ = Input("x", {-1, 1, 4});
};

TEST_F(TwoStates, AreBothHeldAndNamedBesideThoseOfAGru) {
  const ValueId middle = Gru(Layer(x_)[kAllH], 4, 6).y;
  Output("y", Layer(middle, kNoValue, Weights({1, 1, 6}))[kAllH]);
  const auto model = Compile();
  EXPECT_EQ(StateOf(*model), R"("two_0_h" [1,1,4], "two_0_c" [1,1,4], "gru_0" [1,1,6], )"
                             R"("two_1_h" [1,1,6], "two_1_c" [1,1,6])");
  EXPECT_TRUE(StreamsLikeWhole(*model, Frames()));
  std::vector<std::string> names;
  for (const Port& port : model->outputs_and_final_states()) names.push_back(port.name);
  EXPECT_THAT(names,
              ::testing::ElementsAre("y", "two_0_h", "two_0_c", "gru_0", "two_1_h", "two_1_c"));
  EXPECT_EQ(model->summary().recurrent_layers.at(2).name, "two_1");
}

TEST_F(TwoStates, ArePairedWithTheirOwnOutputsWhateverTheNames) {
  const ValueId a = State("a");
  const auto outputs = Layer(x_, a, State("b"));
  Output("y", outputs[kAllH]);
  Output("p", outputs[kFinalC]);
  Output("q", outputs[kFinalH]);
  const auto model = Compile();
  EXPECT_EQ(StateOf(*model), R"("a" [1,1,4], "b" [1,1,4])");
  EXPECT_EQ(model->analysis().state.at(0).output, 2);
  EXPECT_EQ(model->analysis().state.at(1).output, 1);
  EXPECT_TRUE(StreamsLikeWhole(*model, Frames()));

  const ModelHints crossed = {.state = {{{"a", "p"}, {"b", "q"}}}};
  EXPECT_EQ(Compile(crossed)->analysis().kind(), SessionKind::kCalls);
}

TEST_F(TwoStates, MayBeOneExplicitAndOneImplicit) {
  const auto outputs = Layer(x_, State("a"));
  Output("y", outputs[kAllH]);
  Output("p", outputs[kFinalH]);
  const auto model = Compile();
  EXPECT_EQ(StateOf(*model), R"("a" [1,1,4], "two_0_c" [1,1,4])");
  EXPECT_TRUE(StreamsLikeWhole(*model, Frames()));
}

}  // namespace
}  // namespace gruve
