// Operators and errors that the standard's own tests leave out. Expected values are worked by hand.

#include <limits>

#include "gruve/model_testing/models.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

Tensor FloatsIn(const Shape& shape, const std::vector<float>& values) {
  return Must(Create(shape, values));
}

Tensor IntList(const std::vector<int64_t>& values) {
  return Must(CreateInts({std::ssize(values)}, values));
}

// The first operand is the model's input, and the others are weights.
absl::StatusOr<Tensor> RunOperator(const std::string& op, const std::vector<Tensor>& operands,
                                   Attributes attributes = {}) {
  GraphBuilder builder;
  std::vector<ValueId> inputs = {builder.Input("x", operands[0].shape(), operands[0].type())};
  for (const Tensor& weight : std::span(operands).subspan(1)) {
    inputs.push_back(builder.graph.AddConstant(weight));
  }
  builder.Output("y", builder.Op(op, inputs, std::move(attributes)));
  GRUVE_ASSIGN_OR_RETURN(const auto model, Model::Compile(builder.graph));
  Workspace workspace;
  GRUVE_ASSIGN_OR_RETURN(const auto outputs,
                         model->Infer(NamedTensors{{"x", operands[0]}}, workspace));
  return outputs[0].tensor;
}

::testing::AssertionResult Gives(const absl::StatusOr<Tensor>& result, const Shape& shape,
                                 const std::vector<float>& expected) {
  if (!result.ok()) return IsOk(result.status());
  return IsClose(Must(CopyOf(*result, DataType::kFloat32)), FloatsIn(shape, expected));
}

TEST(Operators, MapElements) {
  const Tensor x = FloatsIn({4}, {-1.5, 0.5, 2.5, 4});
  const Tensor half = FloatsIn({}, {0.5});
  EXPECT_TRUE(Gives(RunOperator("Round", {x}), {4}, {-2, 0, 2, 4}));
  EXPECT_TRUE(Gives(RunOperator("Floor", {x}), {4}, {-2, 0, 2, 4}));
  EXPECT_TRUE(Gives(RunOperator("Ceil", {x}), {4}, {-1, 1, 3, 4}));
  EXPECT_TRUE(Gives(RunOperator("Sign", {x}), {4}, {-1, 1, 1, 1}));
  EXPECT_TRUE(Gives(RunOperator("HardSwish", {x}), {4}, {-0.375, 0.2916667, 2.2916667, 4}));
  EXPECT_TRUE(Gives(RunOperator("Selu", {x}), {4}, {-1.365814, 0.52535, 2.626752, 4.202804}));
  EXPECT_TRUE(Gives(RunOperator("Swish", {x}), {4}, {-0.273638, 0.31123, 2.310355, 3.928055}));
  EXPECT_TRUE(Gives(RunOperator("Greater", {x, half}), {4}, {0, 0, 1, 1}));
  EXPECT_TRUE(Gives(RunOperator("LessOrEqual", {x, half}), {4}, {1, 1, 0, 0}));
  EXPECT_TRUE(Gives(RunOperator("Mod", {IntList({-7, 7}), IntList({3, -3})}), {2}, {2, -2}));
}

TEST(Operators, CombineAlongAxes) {
  const Tensor x = FloatsIn({2, 2}, {3, 4, 1, -2});
  EXPECT_TRUE(Gives(RunOperator("ReduceProd", {x, IntList({0})}), {1, 2}, {3, -8}));
  EXPECT_TRUE(Gives(RunOperator("ReduceMin", {x, IntList({1})}), {2, 1}, {3, -2}));
  EXPECT_TRUE(Gives(RunOperator("ArgMin", {x}, {{"axis", int64_t{1}}}), {2, 1}, {0, 1}));
  EXPECT_TRUE(Gives(RunOperator("RMSNormalization", {x, FloatsIn({2}, {1, 2})}), {2, 2},
                    {0.848528, 2.262741, 0.632454, -2.529817}));
  EXPECT_TRUE(Gives(RunOperator("ReverseSequence", {x, IntList({2, 1})}), {2, 2}, {1, 4, 3, -2}));
  EXPECT_TRUE(
      Gives(RunOperator("GatherElements", {x, Must(CreateInts({1, 2}, {-1, 0}))}), {1, 2}, {1, 4}));
}

TEST(Operators, Multiply) {
  const Tensor x = FloatsIn({2, 1, 2}, {3, 4, 1, -2});
  const Tensor w = FloatsIn({2, 2}, {1, 2, 3, 4});
  const auto einsum = [](const char* equation, const std::vector<Tensor>& operands) {
    return RunOperator("Einsum", operands, {{"equation", std::string(equation)}});
  };
  EXPECT_TRUE(Gives(einsum("...i,oi->...o", {x, w}), {2, 1, 2}, {11, 25, -3, -5}));
  EXPECT_TRUE(Gives(einsum("bti,bi->tb", {x, w}), {1, 2}, {11, -5}));
  EXPECT_TRUE(Gives(einsum("ii", {w}), {}, {5}));
  EXPECT_TRUE(
      Gives(RunOperator("Gemm", {x, w, FloatsIn({2}, {1, 0})}), {2, 1, 2}, {16, 22, -4, -6}));
  EXPECT_TRUE(Gives(RunOperator("Gemm", {x, w}, {{"alpha", 2.0F}}), {2, 1, 2}, {30, 44, -10, -12}));
}

TEST(Operators, RefuseWhatIsOutOfRange) {
  constexpr int64_t kHuge = std::numeric_limits<int64_t>::max();
  const Tensor x = Must(Ones({1, 1, 4}));
  EXPECT_ERROR(RunOperator("Conv", {x, x}, {{"dilations", Shape{kHuge}}}), kFailedPrecondition,
               "its dilations");
  EXPECT_ERROR(RunOperator("Conv", {x, x}, {{"group", int64_t{0}}}), kFailedPrecondition,
               "0 groups");
  EXPECT_ERROR(RunOperator("Conv", {x, Must(Ones({1, 1, 5}))}), kInvalidArgument, "too short");
  EXPECT_ERROR(RunOperator("MaxPool", {x}), kFailedPrecondition, "kernel_shape");
  EXPECT_ERROR(RunOperator("Pad", {x, IntList({0, 0, kHuge, 0, 0, kHuge})}), kInvalidArgument,
               "cannot pad");
  EXPECT_ERROR(RunOperator("Tile", {x, IntList({1, 1, kHuge})}), kInvalidArgument, "cannot repeat");
  EXPECT_ERROR(RunOperator("ScatterND", {x, IntList({0, 0, 4}), Must(Ones({}))}), kInvalidArgument,
               "index 4");
  EXPECT_ERROR(RunOperator("Mod", {IntList({1}), IntList({0})}), kInvalidArgument,
               "division by zero");
  EXPECT_ERROR(RunOperator("ReverseSequence", {x, IntList({2})}), kInvalidArgument,
               "a length is 2");
  EXPECT_ERROR(RunOperator("Range", {IntList({-kHuge}), IntList({kHuge}), IntList({1})}),
               kResourceExhausted, "elements");
}

TEST(Operators, ABatchNormGivesTheSameInsideAConvolution) {
  for (const std::string op : {"Conv", "ConvTranspose"}) {
    GraphBuilder builder;
    const Shape filter = op == "Conv" ? Shape{6, 2, 3} : Shape{4, 3, 3};
    const ValueId filtered = builder.Op(
        op, {builder.Input("x", {2, 4, 7}), builder.Weights(filter), builder.Weights({6})},
        {{"group", int64_t{2}}});
    builder.Output(
        "y", builder.Op("BatchNormalization",
                        {filtered, builder.Weights({6}), builder.Weights({6}), builder.Weights({6}),
                         builder.Op("Exp", {builder.Weights({6})})}));
    const NamedTensors inputs = {{"x", Must(Random({2, 4, 7}, 9))}};
    const Tensor fused = RunWhole(*builder.Compile(), inputs)[0].tensor;
    // A second reader keeps the two apart.
    builder.Output("filtered", filtered);
    EXPECT_TRUE(IsClose(fused, RunWhole(*builder.Compile(), inputs)[0].tensor)) << op;
  }
}

}  // namespace
}  // namespace gruve
