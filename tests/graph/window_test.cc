// Convolutions and pools of random geometry and layout, against their definitions in float64.

#include <algorithm>
#include <cmath>
#include <limits>

#include "gruve/graph/profile/profile.h"
#include "gruve/model_testing/rows.h"
#include "gruve/tensor/make.h"
#include "gruve/tensor/thread_team.h"
#include "gruve/testing/instruction_sets.h"

namespace gruve {
namespace {

struct WindowCase {
  // The output has at least one place.
  WindowCase(std::mt19937& random, bool is_transposed) : transposed(is_transposed) {
    for (int axis = 0; axis < 2; ++axis) {
      do {
        in[axis] = random() % 3 == 0 ? 1 : Pick(random, 1, axis == 0 ? 5 : 14);
        taps[axis] = Pick(random, 1, 4);
        strides[axis] = random() % 2 == 0 ? 1 : Pick(random, 2, 4);
        dilations[axis] = random() % 2 == 0 ? 1 : Pick(random, 2, 4);
        pads[axis] = Pick(random, 0, 3);
        pads[axis + 2] = Pick(random, 0, 3);
        extra[axis] = Pick(random, 0, strides[axis] - 1);
        const int64_t window = (taps[axis] - 1) * dilations[axis] + 1;
        const int64_t padding = pads[axis] + pads[axis + 2];
        const int64_t room = in[axis] + padding - window;
        out[axis] = transposed ? (in[axis] - 1) * strides[axis] + window + extra[axis] - padding
                    : room < 0 ? 0
                               : room / strides[axis] + 1;
      } while (out[axis] < 1);
    }
  }

  Attributes ToAttributes() const {
    Attributes attributes = {
        {"kernel_shape", taps}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
    if (transposed) attributes.Set("output_padding", extra);
    return attributes;
  }

  // The index of the input that meets a tap at an output, or -1.
  int64_t Meets(int axis, int64_t output, int64_t tap) const {
    for (int64_t input = 0; input < in[axis]; ++input) {
      const int64_t spread =
          (transposed ? input : output) * strides[axis] + tap * dilations[axis] - pads[axis];
      if (spread == (transposed ? output : input)) return input;
    }
    return -1;
  }

  // Calls visit(y, x, i, j) for each element of the input that tap (i, j) meets at `place`.
  template <typename Visit>
  void ForEachMeeting(const Shape& place, const Visit& visit) const {
    for (int64_t i = 0; i < taps[0]; ++i) {
      const int64_t y = Meets(0, place[2], i);
      for (int64_t j = 0; j < taps[1] && y >= 0; ++j) {
        if (const int64_t x = Meets(1, place[3], j); x >= 0) visit(y, x, i, j);
      }
    }
  }

  bool transposed;
  Shape in = {0, 0}, out = in, taps = in, strides = in, dilations = in, extra = in;
  Shape pads = {0, 0, 0, 0};
};

void CheckRandomConvolution(std::mt19937& random) {
  const WindowCase window(random, random() % 2 == 0);
  const bool depthwise = random() % 4 == 0;
  const int64_t groups = depthwise           ? Pick(random, 1, 22)
                         : random() % 3 == 0 ? Pick(random, 2, 3)
                                             : 1;
  const int64_t inputs = depthwise ? 1 : Pick(random, 1, 5);
  const bool wide = groups == 1 && window.out[0] * window.out[1] < 12;
  const int64_t outputs = depthwise ? 1 : Pick(random, 1, wide ? 150 : 19);
  const int64_t images = Pick(random, 1, 2);
  const Shape filter_shape = {groups * (window.transposed ? inputs : outputs),
                              window.transposed ? outputs : inputs, window.taps[0], window.taps[1]};
  const bool given_filter = random() % 5 == 0;
  const bool has_bias = random() % 4 != 0;
  const int64_t activation = Pick(random, 0, 3);

  GraphBuilder builder;
  const ScrambledInput x(builder, "x", {images, groups * inputs, window.in[0], window.in[1]},
                         random);
  const ValueId w = given_filter ? builder.Input("w", filter_shape) : builder.Weights(filter_shape);
  const ValueId b = has_bias ? builder.Weights({groups * outputs}) : kNoValue;
  Attributes attributes = window.ToAttributes();
  attributes.Set("group", groups);
  ValueId y =
      builder.Op(window.transposed ? "ConvTranspose" : "Conv", {x.value(), w, b}, attributes);
  if (activation == 1) y = builder.Op("Relu", {y});
  if (activation == 2)
    y = builder.Op("PRelu", {y, builder.graph.AddConstant(Must(Create({1, 1, 1}, {0.25F})))});
  if (activation == 3) y = builder.Op("Tanh", {y});
  builder.Output("y", y);

  std::vector<NamedTensors> requests(Pick(random, 1, 3));
  for (NamedTensors& request : requests) {
    request.push_back(x.Sample(random()));
    if (given_filter) request.push_back({"w", Must(Random(filter_shape, random(), -1, 1))});
  }
  std::vector<Tensor> expected;
  for (const NamedTensors& request : requests) {
    const Tensor seen = x.Seen(request[0]);
    const float* filter =
        (given_filter ? request[1].tensor : builder.graph.constants[w]).data<float>();
    expected.push_back(
        Tabulate({images, groups * outputs, window.out[0], window.out[1]}, [&](const Shape& at) {
          const int64_t group = at[1] / outputs;
          double sum = has_bias ? ElementAt(builder.graph.constants[b], {at[1]}) : 0;
          window.ForEachMeeting(at, [&](int64_t down, int64_t across, int64_t i, int64_t j) {
            for (int64_t own = 0; own < inputs; ++own) {
              const int64_t channel = group * inputs + own;
              const int64_t pair =
                  window.transposed ? channel * outputs + at[1] % outputs : at[1] * inputs + own;
              sum += ElementAt(seen, {at[0], channel, down, across}) *
                     filter[(pair * window.taps[0] + i) * window.taps[1] + j];
            }
          });
          if (activation == 3) return std::tanh(sum);
          return sum >= 0 || activation == 0 ? sum : activation == 1 ? 0 : sum / 4;
        }));
  }
  OnEachInstructionSet([&] {
    const auto model = builder.Compile();
    Workspace workspace;
    const std::vector<NamedTensors> answers = RunTogether(*model, requests, workspace);
    for (size_t row = 0; row < requests.size(); ++row) {
      EXPECT_TRUE(IsClose(answers[row][0].tensor, expected[row]));
    }
    EXPECT_TRUE(IsClose(RunWhole(*model, requests.back())[0].tensor, answers.back()[0].tensor, 0));
  });
}

TEST(Windows, ConvolveAsDefinedAndAlikeInAnyBatch) {
  for (int seed = 0; seed < 250 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    CheckRandomConvolution(random);
  }
}

TEST(Windows, FindTheLargestAndPassOnNan) {
  for (int seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const WindowCase window(random, false);
    const int64_t channels = Pick(random, 1, 22);
    GraphBuilder builder;
    const ScrambledInput x(builder, "x", {2, channels, window.in[0], window.in[1]}, random);
    builder.Output("y", builder.Op("MaxPool", {x.value()}, window.ToAttributes()));
    const std::vector<NamedTensors> requests = {{x.Sample(1)}, {x.Sample(2)}};
    const std::span<float> values = requests[1][0].tensor.values<float>();
    values[values.size() / 2] = std::numeric_limits<float>::quiet_NaN();

    const Tensor seen = x.Seen(requests[1][0]);
    const Tensor expected =
        Tabulate({2, channels, window.out[0], window.out[1]}, [&](const Shape& at) {
          double top = -std::numeric_limits<double>::infinity();
          window.ForEachMeeting(
              at, [&](int64_t down, int64_t across, int64_t /*i*/, int64_t /*j*/) {
                const double value = ElementAt(seen, {at[0], at[1], down, across});
                if (value > top || std::isnan(value)) top = value;
              });
          return top;
        });
    OnEachInstructionSet([&] {
      Workspace workspace;
      EXPECT_TRUE(
          IsClose(RunTogether(*builder.Compile(), requests, workspace)[1][0].tensor, expected, 0));
    });
  }
}

TEST(Windows, FindTheLargestInAVeryWideWindow) {
  GraphBuilder builder;
  builder.Output("y", builder.Op("MaxPool", {builder.Input("x", {1, 1, 3})},
                                 {{"kernel_shape", Shape{100}}, {"pads", Shape{99, 0}}}));
  const Tensor got =
      RunWhole(*builder.Compile(), {{"x", Must(Create({1, 1, 3}, {-2, 5, 1}))}})[0].tensor;
  EXPECT_TRUE(IsClose(got, Must(Create({1, 1, 3}, {-2, 5, 5})), 0));
}

// The tests above hold each of the two to its definition.
TEST(Windows, PoolALargeConvolutionInBandsLikeOneThatIsKept) {
  ThreadTeam team(2);
  for (int seed = 0; seed < 30 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    GraphBuilder builder;
    const ScrambledInput x(builder, "x", {Pick(random, 1, 2), 2, Pick(random, 110, 150), 90},
                           random);
    const bool transposed = seed % 3 == 0;
    Attributes attributes = WindowCase(random, transposed).ToAttributes();
    attributes.Set("strides", Shape{transposed ? 2 : 1, 1});
    if (transposed) attributes.Set("output_padding", Shape{0, 0});
    const Shape taps = attributes.Ints("kernel_shape");
    const ValueId w = builder.Weights({transposed ? 2 : 11, transposed ? 11 : 2, taps[0], taps[1]});
    const ValueId image =
        builder.Op("LeakyRelu",
                   {builder.Op(transposed ? "ConvTranspose" : "Conv", {x.value(), w}, attributes)});
    builder.Output("y", builder.Op("MaxPool", {image}, WindowCase(random, false).ToAttributes()));
    const auto in_bands = builder.Compile();
    builder.Output("image", image);

    const std::vector<NamedTensors> requests = {{x.Sample(1)}, {x.Sample(2)}};
    Workspace workspace;
    const std::vector<NamedTensors> expected = RunTogether(*builder.Compile(), requests, workspace);
    Profile profile;
    workspace.profile = &profile;
    workspace.kernel.set_team(&team);
    const std::vector<NamedTensors> got = RunTogether(*in_bands, requests, workspace);
    for (const int row : {0, 1})
      EXPECT_TRUE(got[row][0].tensor.bytes() == expected[row][0].tensor.bytes());
    EXPECT_EQ(std::ranges::count(profile.ByNode(), "MaxPool", &Profile::Entry::op), 0);
  }
}

}  // namespace
}  // namespace gruve
