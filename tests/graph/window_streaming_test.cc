// Streaming through convolutions, pools, padding and reductions.

#include <limits>

#include "gmock/gmock.h"
#include "gruve/graph/stream/owned_stream.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Tests put nodes between x [batch,4,time] and a GRU.
class WindowStreaming : public ::testing::Test, public GraphBuilder {
 protected:
  std::shared_ptr<const Model> BeforeGru(ValueId features) {
    Output("y", Gru(Op("Transpose", {features}, {{"perm", Shape{2, 0, 1}}}), 4, 5).y);
    return Compile();
  }

  void ExpectStreams(ValueId features) {
    EXPECT_TRUE(StreamsLikeWhole(*BeforeGru(features), {{"x", Must(Random({2, 4, 23}, 5, -1))}}));
  }

  void ExpectObstacle(ValueId features, const std::string& part) {
    const auto model = BeforeGru(features);
    EXPECT_EQ(model->streamer(), nullptr);
    EXPECT_THAT(model->analysis().obstacle, ::testing::HasSubstr(part));
  }

  ValueId Conv(ValueId input, Attributes attributes, const std::string& op = "Conv") {
    const Shape filter = {4, 4 / attributes.Int("group", 1), 3};
    const ValueId y = Op(op, {input, Weights(filter), Weights({4})}, std::move(attributes));
    graph.nodes.back().name = "filter";
    return y;
  }

  const ValueId x_ = graph.AddInput(
      {.name = "x", .axes = std::vector<Axis>{{Axis::kFree, "batch"}, {4}, {Axis::kFree, "time"}}});
};

TEST_F(WindowStreaming, KeepsTheHistoryOfCausalConvolutions) {
  const ValueId dilated = Conv(x_, {{"pads", Shape{6, 0}}, {"dilations", Shape{3}}});
  const ValueId grouped =
      Conv(Op("Relu", {dilated}), {{"pads", Shape{2, 0}}, {"group", int64_t{2}}});
  ExpectStreams(Conv(grouped, {{"pads", Shape{2, 0}}, {"group", int64_t{4}}}));
}

TEST_F(WindowStreaming, StartsTheHistoryFromAPadsConstant) {
  ExpectStreams(Conv(Op("Pad", {x_, Ints({0, 0, 2, 0, 0, 0}), Weights({})}), {}));
}

TEST_F(WindowStreaming, FollowsPaddingThatIsChompedOff) {
  const ValueId padded = Conv(x_, {{"pads", Shape{4, 4}}, {"dilations", Shape{2}}});
  ExpectStreams(Op("Slice", {padded, Ints({0}), Ints({-4}), Ints({2})}));
}

TEST_F(WindowStreaming, KeepsTheHistoryOfACausalTransposedConvolution) {
  ExpectStreams(Conv(x_, {{"pads", Shape{0, 2}}}, "ConvTranspose"));
}

TEST_F(WindowStreaming, KeepsTheHistoryOfCausalPools) {
  Attributes causal = {{"kernel_shape", Shape{3}}, {"pads", Shape{2, 0}}};
  const ValueId largest = Op("MaxPool", {x_}, causal);
  causal.Set("count_include_pad", int64_t{1});
  ExpectStreams(Op("AveragePool", {largest}, causal));
}

TEST_F(WindowStreaming, PassesThroughReductionsOverChannels) {
  ExpectStreams(Op("Div", {x_, Op("ReduceL2", {x_, Ints({1})})}));
}

TEST_F(WindowStreaming, GivesAViewOfTheLastFrame) {
  const ValueId y = Gru(Op("Transpose", {x_}, {{"perm", Shape{2, 0, 1}}}), 4, 5).y;
  const ValueId last = Op("Slice", {y, Ints({-1}), Ints({std::numeric_limits<int32_t>::max()})});
  Output("last", Op("Squeeze", {last, Ints({0})}));
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), {{"x", Must(Random({2, 4, 23}, 5))}}));
}

TEST_F(WindowStreaming, DelaysAConvolutionThatLooksAhead) {
  ExpectStreams(Conv(x_, {{"auto_pad", std::string("SAME_UPPER")}}));
}

TEST_F(WindowStreaming, DelaysASkipAsMuchAsTheBranchThatItMeets) {
  const ValueId ahead = Conv(x_, {{"pads", Shape{2, 2}}, {"dilations", Shape{2}}});
  ExpectStreams(Op("Add", {x_, Conv(Op("Tanh", {ahead}), {{"pads", Shape{1, 1}}})}));
}

TEST_F(WindowStreaming, RaisesTheRateWithATransposedConvolution) {
  ExpectStreams(
      Conv(Conv(x_, {}), {{"pads", Shape{1, 0}}, {"strides", Shape{3}}}, "ConvTranspose"));
}

TEST_F(WindowStreaming, ShiftsAheadByANegativePad) {
  ExpectStreams(Op("Add", {x_, Op("Pad", {x_, Ints({0, 0, -2, 0, 0, 2})})}));
}

TEST_F(WindowStreaming, RefusesAnAverageWhoseLastWindowPassesTheEnd) {
  const Attributes ceiled = {{"kernel_shape", Shape{2}},
                             {"strides", Shape{2}},
                             {"ceil_mode", int64_t{1}},
                             {"count_include_pad", int64_t{1}}};
  ExpectObstacle(Op("AveragePool", {x_}, ceiled), "AveragePool");
}

TEST_F(WindowStreaming, FinishesAShortSequenceAsAWholeRunOrNotAtAll) {
  const ValueId mirrored =
      Op("Pad", {x_, Ints({0, 0, 2, 0, 0, 2})}, {{"mode", std::string("reflect")}});
  const ValueId shrunk = Conv(Conv(Conv(mirrored, {}), {}), {{"dilations", Shape{2}}});
  const auto model = BeforeGru(Op("Pad", {shrunk, Ints({0, 0, 3, 0, 0, 3})}));
  Workspace workspace;
  for (int64_t frames = 1; frames < 12; ++frames) {
    const NamedTensors inputs = {{"x", Must(Random({1, 4, frames}, 5, -1))}};
    OwnedStream session = Must(OwnedStream::Open(*model, *model->streamer()));
    const absl::StatusOr<NamedTensors> streamed =
        session.Step(inputs, workspace, /*finishes=*/true);
    if (frames <= 4) {
      EXPECT_ERROR(streamed, kInvalidArgument, "too short");
    } else {
      EXPECT_TRUE(IsClose(Must(streamed)[0].tensor, RunWhole(*model, inputs)[0].tensor));
    }
  }
}

TEST_F(WindowStreaming, RefusesADelayPastTheLimitOnState) {
  constexpr int64_t kFrames = 5'000'000;
  ExpectObstacle(Conv(x_, {{"pads", Shape{kFrames, kFrames}}, {"dilations", Shape{kFrames}}}),
                 "limit");
}

TEST_F(WindowStreaming, LowersTheRateWithAStride) {
  ExpectStreams(Conv(x_, {{"pads", Shape{2, 0}}, {"strides", Shape{2}}}));
}

TEST_F(WindowStreaming, AveragesOnlyTheRealFramesOfAWindow) {
  const ValueId causal =
      Op("AveragePool", {x_}, {{"kernel_shape", Shape{3}}, {"pads", Shape{2, 0}}});
  ExpectStreams(Op("AveragePool", {causal},
                   {{"kernel_shape", Shape{2}}, {"strides", Shape{2}}, {"ceil_mode", int64_t{1}}}));
}

TEST_F(WindowStreaming, WaitsForTheFramesThatPaddingReflects) {
  const ValueId pads = Ints({0, 0, 2, 0, 0, 0});
  ExpectStreams(Conv(Op("Pad", {x_, pads}, {{"mode", std::string("reflect")}}), {}));
}

TEST_F(WindowStreaming, RefusesAClampToTheMaximumOverTime) {
  const ValueId floor = Op("Sub", {Op("ReduceMax", {x_, Ints({2})}), Weights({})});
  ExpectObstacle(Op("Max", {x_, floor}), "ReduceMax node");
}

}  // namespace
}  // namespace gruve
