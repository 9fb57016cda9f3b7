// The LSTM and RNN operators. recurrent_values.py prints the expected values.

#include <cmath>
#include <map>

#include "gmock/gmock.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

class RecurrentOperators : public ::testing::Test, public GraphBuilder {
 protected:
  static constexpr int64_t kInputs = 2;
  static constexpr int64_t kUnits = 3;

  static Tensor Wave(int seed, const Shape& shape) {
    Tensor wave = Must(Zeros(shape));
    for (int64_t i = 0; i < wave.element_count(); ++i) {
      const double angle = seed + 1.7 * i;
      wave.data<float>()[i] = 1.5 * std::sin(angle + std::cos(3 * angle));
    }
    return wave;
  }

  // Adds a node, and returns its outputs. `more` has further inputs by index. A weight is the Wave
  // whose seed is its index.
  std::vector<ValueId> Layer(const std::string& op, ValueId x, Attributes attributes = {},
                             const std::map<int, ValueId>& more = {}, int64_t state_size = kUnits) {
    const int64_t rows = (op == "LSTM" ? 4 : 1) * kUnits;
    Node node = {.op = op,
                 .inputs = {x, graph.AddConstant(Wave(1, {1, rows, kInputs})),
                            graph.AddConstant(Wave(2, {1, rows, state_size})),
                            graph.AddConstant(Wave(3, {1, 2 * rows}))},
                 .outputs = {graph.AddValue(), graph.AddValue()}};
    node.attributes = std::move(attributes);
    if (op == "LSTM") node.outputs.push_back(graph.AddValue());
    for (const auto& [index, value] : more) {
      node.inputs.resize(index + 1, kNoValue);
      node.inputs[index] = value;
    }
    return graph.AddNode(node).outputs;
  }
  // Also gives an initial cell state, for the peepholes to see.
  std::map<int, ValueId> Peepholes() {
    return {{6, graph.AddConstant(Wave(6, {1, 1, kUnits}))},
            {7, graph.AddConstant(Wave(7, {1, 3 * kUnits}))}};
  }
  std::map<int, ValueId> Projection() { return {{9, graph.AddConstant(Wave(9, {1, 2, kUnits}))}}; }

  // `expected` has the values of each final state in turn.
  void ExpectFinalStates(const std::vector<ValueId>& outputs, const std::vector<float>& expected) {
    Output("y", outputs[0]);
    Output("states", Op("Concat", {outputs.begin() + 1, outputs.end()}, {{"axis", int64_t{2}}}));
    const Tensor wanted = Must(Create({1, 1, std::ssize(expected)}, expected));
    for (const Engine engine : {Engine::kFused, Engine::kOneDnn, Engine::kReference}) {
      const auto model = Must(Model::Compile(graph, {engine}));
      const NamedTensors got = RunWhole(*model, {{"x", Wave(0, {4, 1, kInputs})}});
      EXPECT_TRUE(IsClose(got.at(1).tensor, wanted)) << EngineName(engine);
    }
  }

  const ValueId x_ = Input("x", {-1, 1, kInputs});
};

TEST_F(RecurrentOperators, PeepholesAreInOnnxOrder) {
  ExpectFinalStates(Layer("LSTM", x_, {}, Peepholes()),
                    {-0.058530, 0.312267, -0.069922, -0.064636, 0.647378, -0.086328});
}

TEST_F(RecurrentOperators, ClipLimitsTheGatesButNotTheCellState) {
  ExpectFinalStates(Layer("LSTM", x_, {{"clip", 0.3F}}, Peepholes()),
                    {-0.079417, 0.139027, -0.004149, -0.139141, 0.290247, -0.007223});
}

TEST_F(RecurrentOperators, CoupledGatesForgetWhatTheyReplace) {
  ExpectFinalStates(Layer("LSTM", x_, {{"input_forget", int64_t{1}}}, Peepholes()),
                    {-0.070684, 0.383392, 0.129771, -0.077444, 0.839345, 0.154558});
}

TEST_F(RecurrentOperators, AnLstmTakesThreeActivations) {
  const Attributes attributes = {
      {"activations", std::vector<std::string>{"HardSigmoid", "Softsign", "LeakyRelu"}},
      {"activation_alpha", std::vector{0.3F, 0.4F}},
      {"activation_beta", std::vector{0.6F}}};
  ExpectFinalStates(Layer("LSTM", x_, attributes),
                    {0.225790, 0.329548, -0.031930, 0.225790, 0.591595, -0.079825});
}

TEST_F(RecurrentOperators, AProjectionIsThatOfPyTorch) {
  ExpectFinalStates(Layer("LSTM", x_, {}, Projection(), 2),
                    {-0.051660, 0.543146, 0.239561, 0.440893, 0.024748});
}

TEST_F(RecurrentOperators, AnRnnIgnoresTheActivationOfAMissingDirection) {
  const Attributes attributes = {{"activations", std::vector<std::string>{"Softsign", "Tanh"}},
                                 {"clip", 2.0F}};
  ExpectFinalStates(Layer("RNN", x_, attributes), {0.583807, -0.554747, -0.666667});
}

// Stored sessions depend on these names.
TEST_F(RecurrentOperators, NameTheirStatesAndStream) {
  const ValueId projected = Layer("LSTM", x_, {}, Projection(), 2)[0];
  Output("y", Layer("RNN", Op("Reshape", {projected, Ints({-1, 1, 2})}))[0]);
  const auto model = Compile();
  EXPECT_TRUE(StreamsLikeWhole(*model, {{"x", Wave(0, {23, 1, kInputs})}}));
  ASSERT_NE(model->streamer(), nullptr);
  EXPECT_EQ(model->streamer()->default_format()->Describe(),
            R"("lstm_0_h" [1,1,2], "lstm_0_c" [1,1,3], "rnn_0" [1,1,3])");
  const LayerSummary& lstm = model->summary().recurrent_layers.at(0);
  EXPECT_EQ(lstm.cell, "LSTM");
  EXPECT_THAT(lstm.states, ::testing::ElementsAre("lstm_0_h", "lstm_0_c"));
  EXPECT_EQ(lstm.hidden_size, 3);
  EXPECT_EQ(lstm.projection_size, 2);
}

TEST_F(RecurrentOperators, AMaskedFrameKeepsBothStates) {
  const std::vector<ValueId> outputs = Layer("LSTM", x_, {{"masked_output", std::string("state")}},
                                             {{8, Input("mask", {-1, 1}, DataType::kBool)}});
  Output("y", outputs[0]);
  Output("c", outputs[2]);
  const auto model = Compile();
  const Tensor x = Wave(0, {3, 1, kInputs});
  const Tensor mask = Must(Zeros({3, 1}, DataType::kBool));
  mask.data<uint8_t>()[0] = 1;
  const NamedTensors masked = RunWhole(*model, {{"x", x}, {"mask", mask}});
  const NamedTensors first =
      RunWhole(*model, {{"x", x.Slice(0, 0, 1)}, {"mask", mask.Slice(0, 0, 1)}});
  EXPECT_TRUE(IsClose(masked[0].tensor.At(2), first[0].tensor.At(0), 0));
  EXPECT_TRUE(IsClose(masked[1].tensor, first[1].tensor, 0));
  EXPECT_TRUE(StreamsLikeWhole(*model, {{"x", x}, {"mask", mask}}));
}

TEST_F(RecurrentOperators, NameWhatDoesNotFit) {
  const Graph empty = graph;
  const auto error_of = [&](const std::vector<ValueId>& outputs) {
    Output("y", outputs[0]);
    return std::string(Model::Compile(std::exchange(graph, empty)).status().message());
  };
  using ::testing::HasSubstr;
  EXPECT_THAT(error_of(Layer("LSTM", x_, {}, {}, 2)), HasSubstr("expected [D,4H,input], [D,4H,H]"));
  EXPECT_THAT(error_of(Layer("RNN", x_, {}, {}, 2)), HasSubstr("[D,H,H] and [D,2H]"));
  EXPECT_THAT(error_of(Layer("LSTM", x_, {}, Projection())),
              HasSubstr("projection has shape [1,2,3], expected [1,3,3]"));
  EXPECT_THAT(error_of(Layer("LSTM", x_, {}, {{7, Weights({1, 8})}})),
              HasSubstr("peepholes have shape [1,8], expected [1,9]"));
  EXPECT_THAT(
      error_of(Layer("LSTM", x_, {{"activations", std::vector<std::string>{"Relu", "Relu"}}})),
      HasSubstr("2 activations, expected 3"));
  EXPECT_THAT(error_of(Layer("RNN", x_, {{"layout", int64_t{2}}})),
              HasSubstr("layout is 2, expected 0 or 1"));
  EXPECT_THAT(error_of(Layer("RNN", x_, {{"masked_output", std::string("last")}})),
              HasSubstr("expected zero, state or previous"));
}

}  // namespace
}  // namespace gruve
