// The methods that compute only some convolutions, against the definition in float64.

#include <cmath>
#include <numbers>

#include "gruve/model_testing/rows.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/thread_team.h"
#include "gruve/testing/instruction_sets.h"

namespace gruve {
namespace {

// Convolves [N,C,H,W] with a stride of 1 down, and applies no activation.
Tensor ConvolveExactly(const Tensor& x, const Tensor& filter, const Tensor& bias, const Shape& pads,
                       int64_t stride = 1, const Shape& dilations = {1, 1}) {
  const Shape shape = {
      x.size(0), filter.size(0),
      x.size(2) + pads[0] + pads[2] - (filter.size(2) - 1) * dilations[0],
      (x.size(3) + pads[1] + pads[3] - (filter.size(3) - 1) * dilations[1] - 1) / stride + 1};
  return Tabulate(shape, [&](const Shape& at) {
    double sum = bias.data<float>()[at[1]];
    const float* weight = filter.At(at[1]).data<float>();
    for (int64_t channel = 0; channel < filter.size(1); ++channel) {
      const float* image = x.data<float>() + (at[0] * x.size(1) + channel) * x.size(2) * x.size(3);
      for (int64_t tap = 0; tap < filter.size(2) * filter.size(3); ++tap, ++weight) {
        const int64_t down = at[2] + tap / filter.size(3) * dilations[0] - pads[0];
        const int64_t across = at[3] * stride + tap % filter.size(3) * dilations[1] - pads[1];
        if (down >= 0 && down < x.size(2) && across >= 0 && across < x.size(3))
          sum += double{*weight} * image[down * x.size(3) + across];
      }
    }
    return sum;
  });
}

TEST(Winograd, ConvolvesAsDefinedInOtherBitsThanTheDirectKernel) {
  for (int seed = 0; seed < 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Shape dilations = {1 + seed % 3, 1 + seed % 4 / 3};
    const Shape shape = {Pick(random, 1, 2), 16 * Pick(random, 1, 3),
                         6 * dilations[0] + Pick(random, 0, 5),
                         6 * dilations[1] + Pick(random, 0, 9)};
    const Shape pads = {Pick(random, 0, 2), Pick(random, 0, 2), Pick(random, 0, 2),
                        Pick(random, 0, 2)};
    const int64_t outputs = 16 * Pick(random, 2, 4);
    GraphBuilder builder;
    const ScrambledInput x(builder, "x", shape, random);
    const Tensor filter = Must(Random({outputs, shape[1], 3, 3}, seed, -0.1F, 0.1F));
    const Tensor bias = Must(Random({outputs}, seed + 100, -1, 1));
    const ValueId b = builder.graph.AddConstant(bias);
    builder.Output("y", builder.Op("Conv", {x.value(), builder.graph.AddConstant(filter), b},
                                   {{"pads", pads}, {"dilations", dilations}}));
    // A filter that is an input takes the plain method.
    builder.Output("direct", builder.Op("Conv", {x.value(), builder.Input("w", filter.shape()), b},
                                        {{"pads", pads}, {"dilations", dilations}}));
    const NamedTensors inputs = {x.Sample(seed), {"w", filter}};
    const Tensor expected = ConvolveExactly(x.Seen(inputs[0]), filter, bias, pads, 1, dilations);
    OnEachInstructionSet([&] {
      const auto model = builder.Compile();
      ASSERT_EQ(model->streamer(), nullptr);
      Workspace workspace;
      const NamedTensors got = RunTogether(*model, {inputs, inputs}, workspace)[1];
      EXPECT_TRUE(IsClose(got[0].tensor, expected));
      EXPECT_FALSE(IsClose(got[0].tensor, got[1].tensor, 0));
      EXPECT_TRUE(IsClose(got[0].tensor, RunWhole(*model, inputs)[0].tensor, 0));
    });
  }
}

TEST(Winograd, KeepsAnInfiniteInputInfinite) {
  GraphBuilder builder;
  const Tensor filter = Must(Random({32, 16, 3, 3}, 1, 0.01F, 0.1F));
  const Tensor bias = Must(Random({32}, 2, -1, 1));
  const Shape pads = {1, 1, 1, 1};
  const ValueId image =
      builder.Op("Conv",
                 {builder.Input("x", {1, 16, 9, 9}), builder.graph.AddConstant(filter),
                  builder.graph.AddConstant(bias)},
                 {{"pads", pads}});
  builder.Output("y", builder.Op("Relu", {image}));
  const Tensor x = Must(Random({1, 16, 9, 9}, 3, -1, 1));
  x.data<float>()[40] = -HUGE_VALF;
  const Tensor expected = ConvolveExactly(x, filter, bias, pads, 1, {1, 1});
  for (float& value : expected.values<float>()) value = std::max(value, 0.0F);
  EXPECT_TRUE(IsClose(RunWhole(*builder.Compile(), {{"x", x}})[0].tensor, expected));
}

TEST(Winograd, GivesTheSameBitsInBandsForAPoolAndOnThreads) {
  GraphBuilder builder;
  const ValueId x = builder.Input("x", {1, 16, 75, 41});
  const ValueId image = builder.Op("Relu", {builder.Op("Conv", {x, builder.Weights({32, 16, 3, 3})},
                                                       {{"pads", Shape{1, 1, 1, 1}}})});
  builder.Output("y", builder.Op("MaxPool", {image},
                                 {{"kernel_shape", Shape{3, 2}},
                                  {"strides", Shape{3, 2}},
                                  {"pads", Shape{1, 0, 0, 0}}}));
  const auto in_bands = builder.Compile();
  builder.Output("image", image);
  const NamedTensors inputs = {{"x", Must(Random({1, 16, 75, 41}, 1, -1, 1))}};
  ThreadTeam team(2);
  Workspace workspace;
  workspace.kernel.set_team(&team);
  EXPECT_TRUE(IsClose(RunWhole(*in_bands, inputs)[0].tensor,
                      RunTogether(*builder.Compile(), {inputs}, workspace)[0][0].tensor, 0));
}

TEST(Winograd, LeavesAModelThatStreamsTheBitsOfItsSteps) {
  GraphBuilder builder;
  const ValueId x = builder.Input("x", {1, 16, -1, 8});
  const ValueId image =
      builder.Op("Conv", {x, builder.Weights({32, 16, 3, 3})}, {{"pads", Shape{2, 1, 0, 1}}});
  const ValueId frames =
      builder.Op("Reshape", {builder.Op("Transpose", {image}, {{"perm", Shape{2, 0, 1, 3}}}),
                             builder.Ints({-1, 1, 256})});
  builder.Output("y", builder.Gru(frames, 256, 3).y);
  const auto model = builder.Compile();
  const NamedTensors inputs = {{"x", Must(Random({1, 16, 12, 8}, 1, -0.1F, 0.1F))}};
  EXPECT_TRUE(
      IsClose(RunInChunks(*model, inputs, 5)[0].tensor, RunWhole(*model, inputs)[0].tensor, 0));
}

// Returns [2 × bins, 1, taps]: cosines and then sines, under a Hann window.
Tensor FourierFilter(int64_t taps, int64_t bins, double sign) {
  return Tabulate({2 * bins, 1, taps}, [&](const Shape& at) {
    const double turn =
        2 * std::numbers::pi * static_cast<double>(at[2]) / static_cast<double>(taps);
    const double angle = turn * static_cast<double>(at[0] % bins);
    return (1 - std::cos(turn)) / 20 * (at[0] < bins ? std::cos(angle) : sign * std::sin(angle));
  });
}

TEST(FourierConvolution, RunsAsATransformOnlyIfEveryWeightFits) {
  for (int seed = 0; seed < 16 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const int64_t taps = Pick(random, 64, 200);
    const int64_t bins = seed % 3 == 0 ? taps : taps / 2 + 1;
    const int64_t stride = Pick(random, 20, 150);
    const Shape pads = {0, seed % 2 * Pick(random, 0, 90), 0, seed % 2 * Pick(random, 0, 90)};
    const Tensor filter = FourierFilter(taps, bins, seed % 4 < 2 ? 1 : -1);
    const bool is_trained = seed % 5 == 0;
    if (is_trained) filter.values<float>()[filter.element_count() - taps / 2] += 1e-3F;
    const Tensor bias = Must(Random({2 * bins}, seed, -1, 1));
    GraphBuilder builder;
    const ScrambledInput x(builder, "x", {2, 1, taps + Pick(random, 0, 400)}, random);
    builder.Output(
        "y",
        builder.Op("Conv",
                   {x.value(), builder.graph.AddConstant(filter), builder.graph.AddConstant(bias)},
                   {{"strides", Shape{stride}}, {"pads", Shape{pads[1], pads[3]}}}));
    const NamedTensors inputs = {x.Sample(seed)};
    const auto as_image = [](const Tensor& tensor) {
      return tensor.View(tensor.dims().Inserted(2, 1, 0));
    };
    const Tensor expected =
        ConvolveExactly(as_image(x.Seen(inputs[0])), as_image(filter), bias, pads, stride);
    const auto model = builder.Compile();
    EXPECT_TRUE(IsClose(RunWhole(*model, inputs)[0].tensor, expected.At(0, 2)));
    const double products = static_cast<double>(expected.element_count() * taps);
    EXPECT_EQ(Must(model->Prepare(inputs)).work() >= products, is_trained);
  }
}

TEST(OneDnnLayers, AgreeWithTheDefinition) {
  for (int seed = 0; seed < 10 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const Shape shape = {2, Pick(random, 2, 20), Pick(random, 3, 9), Pick(random, 4, 15)};
    const Shape pads = {Pick(random, 0, 2), Pick(random, 0, 1), Pick(random, 0, 2),
                        Pick(random, 0, 1)};
    const int64_t stride = Pick(random, 1, 2);
    const Tensor filter = Must(Random({Pick(random, 2, 40), shape[1], 3, 2}, seed, -0.2F, 0.2F));
    const Tensor bias = Must(Random({filter.size(0)}, seed + 100, -1, 1));
    const Tensor matrix = Must(Random({shape[3], Pick(random, 1, 70)}, seed + 200, -0.5F, 0.5F));
    GraphBuilder builder;
    const ScrambledInput x(builder, "x", shape, random);
    builder.Output("image", builder.Op("Conv",
                                       {x.value(), builder.graph.AddConstant(filter),
                                        builder.graph.AddConstant(bias)},
                                       {{"pads", pads}, {"strides", Shape{1, stride}}}));
    builder.Output(
        "dense",
        builder.Op("Tanh", {builder.Op("MatMul", {x.value(), builder.graph.AddConstant(matrix)})}));
    const NamedTensors inputs = {x.Sample(seed)};
    const Tensor seen = x.Seen(inputs[0]);
    Workspace workspace;
    const NamedTensors got = RunTogether(*Must(Model::Compile(builder.graph, {Engine::kOneDnn})),
                                         {{x.Sample(99)}, inputs}, workspace)[1];
    EXPECT_TRUE(IsClose(got[0].tensor, ConvolveExactly(seen, filter, bias, pads, stride)));
    EXPECT_TRUE(IsClose(
        got[1].tensor, Tabulate(got[1].tensor.shape(), [&](const Shape& at) {
          double sum = 0;
          for (int64_t k = 0; k < shape[3]; ++k)
            sum += ElementAt(seen, {at[0], at[1], at[2], k}) * ElementAt(matrix, {k, at[3]});
          return std::tanh(sum);
        })));
  }
}

}  // namespace
}  // namespace gruve
