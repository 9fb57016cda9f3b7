#include <cmath>
#include <limits>

#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// tokens [time,batch] → embedding → GRU from optional state → dense → y
std::shared_ptr<const Model> TokenModel() {
  GraphBuilder builder;
  const ValueId tokens = builder.Input("tokens", {-1, -1}, DataType::kInt64);
  const ValueId state =
      builder.graph.AddInput({.name = "h", .axes = std::vector<Axis>{{1}, {.name = "batch"}, {5}}});
  const auto gru =
      builder.Gru(builder.Op("Gather", {builder.Weights({10, 3}), tokens}), 3, 5, state);
  const ValueId product = builder.Op("MatMul", {gru.y, builder.Weights({5, 2})});
  builder.Output("y", builder.Op("Tanh", {builder.Op("Add", {builder.Weights({2}), product})}));
  builder.Output("hn", gru.final_state);
  return builder.Compile();
}

NamedTensors Tokens(const std::vector<int64_t>& tokens) {
  return {{"tokens", Must(CreateInts({std::ssize(tokens), 1}, tokens))}};
}

TEST(Model, NamesWhatIsWrongWithAnInput) {
  const auto model = TokenModel();
  const Tensor tokens = Tokens({1, 2})[0].tensor;
  const auto prepare = [&](const NamedTensors& inputs) { return model->Prepare(inputs).status(); };
  EXPECT_ERROR(prepare({}), kInvalidArgument,
               R"(input "tokens" is missing, expected int64 [time,batch])");
  EXPECT_ERROR(prepare({{"x", tokens}}), kInvalidArgument,
               R"(no input "x"; the inputs are "tokens", "h")");
  EXPECT_ERROR(prepare({{"tokens", tokens}, {"", tokens}}), kInvalidArgument, "given twice");
  EXPECT_ERROR(prepare({{"tokens", Must(Zeros({2, 1}))}}), kInvalidArgument,
               "has type float32, expected int64");
  EXPECT_ERROR(prepare({{"tokens", tokens.At(0)}}), kInvalidArgument,
               "has shape [1], expected [time,batch]");
  EXPECT_ERROR(prepare({{"tokens", tokens}, {"h", Must(Zeros({1, 2, 5}))}}), kInvalidArgument,
               "initial state has shape [1,2,5], expected [1,1,5]");
}

TEST(Model, StartsAnOmittedStateAtZeroInAnyBatch) {
  const auto model = TokenModel();
  NamedTensors inputs = {{"tokens", Must(CreateInts({2, 3}, {1, 2, 3, 4, 5, 6}))}};
  const NamedTensors omitted = RunWhole(*model, inputs);
  inputs.push_back({"h", Must(Zeros({1, 3, 5}))});
  EXPECT_TRUE(IsClose(omitted[0].tensor, RunWhole(*model, inputs)[0].tensor, 0));
}

TEST(Model, DescribesOutputsAsPlanningFindsThem) {
  const auto model = TokenModel();
  EXPECT_EQ(model->outputs()[0].DescribeAxes(), "[time,batch,2]");
  EXPECT_EQ(model->outputs_and_final_states()[2].name, "gru_0");
  EXPECT_EQ(model->outputs_and_final_states()[2].DescribeAxes(), "[1,batch,5]");
  EXPECT_EQ(model->summary().parameter_count, 30 + 15 * 3 + 15 * 5 + 30 + 10 + 2);
}

TEST(Model, RunsRequestsAsOneBatchAndFailsABadOneAlone) {
  const auto model = TokenModel();
  std::vector<NamedTensors> inputs;
  for (int64_t index = 0; index < 300; ++index) {
    inputs.push_back(index % 7 == 0 ? Tokens({index % 10})
                                    : Tokens({index % 10, index == 40 ? 10 : 3}));
  }
  std::vector<Inference> inferences;
  std::vector<Tensor> outputs;
  for (const NamedTensors& input : inputs) {
    Inference& inference = inferences.emplace_back(Must(model->Prepare(input)));
    inference.SetDestination(0, outputs.emplace_back(Must(Zeros(inference.OutputShape(0)))));
  }
  std::vector<Inference*> all;
  all.reserve(inferences.size());
  for (Inference& inference : inferences) all.push_back(&inference);
  Workspace workspace;
  Inference::RunAll(all, workspace);

  for (size_t index = 0; index < inputs.size(); ++index) {
    if (index == 40) continue;
    EXPECT_OK(inferences[index].status);
    EXPECT_TRUE(IsClose(outputs[index], RunWhole(*model, inputs[index])[0].tensor, 1e-6));
  }
  EXPECT_ERROR(inferences[40].status, kInvalidArgument, "index 10 is out of range");
}

TEST(Model, FusesABiasAndAnActivationWithoutChangingTheResult) {
  GraphBuilder builder;
  const ValueId matrix = builder.graph.AddConstant(Must(Create({2, 2}, {1, 2, 3, 4})));
  const ValueId bias = builder.graph.AddConstant(Must(Create({2}, {-10, 1})));
  const ValueId x = builder.Input("x", {2});
  builder.Output(
      "fused", builder.Op("Relu", {builder.Op("Add", {builder.Op("MatMul", {x, matrix}), bias})}));
  // Here the product is needed as it is, and the bias comes after the activation.
  const ValueId product = builder.Op("MatMul", {x, matrix});
  builder.Output("product", product);
  builder.Output("shared", builder.Op("Add", {product, bias}));
  builder.Output(
      "late", builder.Op("Add", {builder.Op("Relu", {builder.Op("MatMul", {x, matrix})}), bias}));
  const NamedTensors got = RunWhole(*builder.Compile(), {{"x", Must(Create({2}, {-4, 2}))}});
  EXPECT_TRUE(IsClose(got[0].tensor, Must(Create({2}, {0, 1}))));
  EXPECT_TRUE(IsClose(got[1].tensor, Must(Create({2}, {2, 0}))));
  EXPECT_TRUE(IsClose(got[2].tensor, Must(Create({2}, {-8, 1}))));
  EXPECT_TRUE(IsClose(got[3].tensor, Must(Create({2}, {-8, 1}))));
}

TEST(Model, PlansAgainWhenAnInputThatDecidesAShapeChanges) {
  GraphBuilder builder;
  const ValueId x = builder.Input("x", {6});
  builder.Output("y", builder.Op("Reshape", {x, builder.Input("shape", {2}, DataType::kInt64)}));
  const auto model = builder.Compile();
  for (const int64_t height : {2, 3, 2}) {
    const NamedTensors inputs = {{"x", Must(Zeros({6}))},
                                 {"shape", Must(CreateInts({2}, {height, -1}))}};
    EXPECT_EQ(RunWhole(*model, inputs)[0].tensor.shape(), (Shape{height, 6 / height}));
  }
}

TEST(Model, NamesEverythingUnsupportedAtOnce) {
  GraphBuilder builder;
  const ValueId x = builder.Op("Relu", {builder.Input("x", {2})}, {{"leak", 0.5F}});
  builder.Output("y", builder.Op("Quantum", {builder.Op("Hebbian", {x})}));
  EXPECT_ERROR(Model::Compile(builder.graph), kUnimplemented,
               R"(attribute "leak" of Relu, operator "Hebbian", operator "Quantum")");
}

TEST(Model, NamesAnUnsupportedTypeTogetherWithOperators) {
  GraphBuilder builder;
  builder.Output("y", builder.Op("Hebbian", {builder.Input("x", {2}, DataType::kFloat16)}));
  EXPECT_ERROR(Model::Compile(builder.graph), kUnimplemented, "has type float16");
  EXPECT_ERROR(Model::Compile(builder.graph), kUnimplemented, "operator \"Hebbian\"");
}

TEST(Model, RefusesAGruWithMisshapenWeights) {
  GraphBuilder builder;
  const ValueId x = builder.Input("x", {-1, 1, 4});
  builder.Output("y",
                 builder.Op("GRU", {x, builder.Weights({1, 8, 4}), builder.Weights({1, 8, 2})}));
  EXPECT_ERROR(Model::Compile(builder.graph), kFailedPrecondition, "W [1,8,4]");
}

TEST(Model, RefusesShapesThatNeedTooMuchMemory) {
  GraphBuilder builder;
  const ValueId wide =
      builder.Op("Expand", {builder.Input("x", {-1, 1}), builder.Ints({1, 1 << 20})});
  builder.Output("y", builder.Op("Relu", {wide}));
  const NamedTensors inputs = {{"x", Must(Zeros({1 << 20, 1}))}};
  EXPECT_ERROR(builder.Compile()->Prepare(inputs), kResourceExhausted, "above the limit");
}

TEST(StepRunner, AdvancesRowsOfDifferentLengthsTogetherAndKeepsThemApart) {
  GraphBuilder builder;
  builder.Output("y", builder.Gru(builder.Input("x", {-1, 1, 4}), 4, 6).y);
  const auto model = builder.Compile();
  constexpr int kRows = 40;
  constexpr int kSpoilt = 17;
  std::vector<PreparedSteps> steps;
  std::vector<Tensor> states;
  std::vector<StepRow> rows(kRows);
  std::vector<StepRow*> all;
  steps.reserve(kRows);
  for (int row = 0; row < kRows; ++row) {
    const Tensor x = Must(Random({1, 1 + 5 * row, 1, 4}, row));
    if (row == kSpoilt) x.data<float>()[0] = std::numeric_limits<float>::quiet_NaN();
    auto& [runner, tensors] =
        steps.emplace_back(Must(model->streamer()->Prepare(NamedTensors{{"", x}}, x.size(0), {})));
    tensors.outputs = {Must(Zeros(runner->OutputShape(0, tensors).value_or(Shape())))};
    states.push_back(Must(Zeros({6})));
    rows[row] = {&tensors, 0, runner->state_format()->initial(), states.back().data()};
    all.push_back(&rows[row]);
  }
  Workspace workspace;
  steps[0].runner->Advance(all, workspace);

  for (int row = 0; row < kRows; ++row) {
    const NamedTensors whole = RunWhole(*model, {{"x", steps[row].tensors.inputs[0].At(0)}});
    EXPECT_TRUE(IsClose(steps[row].tensors.outputs[0], whole[0].tensor));
    EXPECT_EQ(steps[0].runner->state_format()->IsFinite(states[row].data()), row != kSpoilt);
  }
}

}  // namespace
}  // namespace gruve
