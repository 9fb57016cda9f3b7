#include <limits>

#include "gmock/gmock.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// Starts from x [time,batch,4].
class Streaming : public ::testing::Test, public GraphBuilder {
 protected:
  static constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

  static NamedTensors Sequence(int64_t batch = 1) {
    return {{"x", Must(Random({23, batch, 4}, 5))}};
  }

  ValueId Frames(ValueId value, int64_t start, int64_t end) {
    return Op("Slice", {value, Ints({start}), Ints({end}), Ints({0})});
  }
  ValueId Index(int64_t index) { return graph.AddConstant(Must(CreateInts({}, {index}))); }

  std::string ObstacleWithOutput(ValueId y) {
    Output("y", y);
    const auto model = Compile();
    EXPECT_EQ(model->streamer(), nullptr);
    return model->analysis().obstacle;
  }

  const ValueId x_ = Input("x", {-1, -1, 4});
};

TEST_F(Streaming, CarriesTheHiddenStateOfEachForwardGru) {
  Output("y", Gru(Gru(x_, 4, 6).y, 6, 5).y);
  const auto model = Compile();
  EXPECT_THAT(model->analysis().input_axes, ElementsAre(0));
  EXPECT_THAT(model->analysis().output_axes, ElementsAre(0));
  EXPECT_EQ(model->streamer()->default_format()->bytes(), (6 + 5) * sizeof(float));
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence()));
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence(3)));
}

TEST_F(Streaming, StartsFromALearnedState) {
  const ValueId batch = Op("Shape", {x_}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
  const ValueId shape = Op("Concat", {Ints({1}), batch, Ints({6})}, {{"axis", int64_t{0}}});
  Output("y", Gru(x_, 4, 6, Op("Expand", {Weights({1, 1, 6}), shape})).y);
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence(2)));
}

TEST_F(Streaming, FindsTimeBehindATranspose) {
  const ValueId swapped = Op("Transpose", {x_}, {{"perm", Shape{1, 0, 2}}});
  Output("y", Gru(swapped, 4, 6).y);
  const auto model = Compile();
  EXPECT_THAT(model->analysis().input_axes, ElementsAre(1));
  EXPECT_THAT(model->analysis().output_axes, ElementsAre(0));
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence(11)));
}

TEST_F(Streaming, AnswersFromTheLastFrameForTheStreamSoFar) {
  const GruValues gru = Gru(x_, 4, 6);
  Output("last", Op("MatMul", {Op("Gather", {gru.y, Index(-1)}), Weights({6, 2})}));
  Output("state", Op("Tanh", {gru.final_state}));
  const auto model = Compile();
  EXPECT_THAT(model->analysis().output_axes, ElementsAre(kNoTimeAxis, kNoTimeAxis));
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence()));
}

TEST_F(Streaming, AllowsAGruThatRunsBothWaysAlongAnotherAxis) {
  const ValueId bands = Op("Reshape", {x_, Ints({-1, 4, 1})});
  const ValueId by_band = Op("Transpose", {bands}, {{"perm", Shape{1, 0, 2}}});
  const ValueId across = Gru(by_band, 1, 3, kNoValue, "bidirectional").y;
  const ValueId back = Op("Transpose", {across}, {{"perm", Shape{1, 0, 2}}});
  const ValueId lead = Op("Shape", {x_}, {{"end", int64_t{2}}});
  const ValueId shape = Op("Concat", {lead, Ints({24})}, {{"axis", int64_t{0}}});
  Output("y", Gru(Op("Reshape", {back, shape}), 24, 5).y);
  const auto model = Compile();
  EXPECT_EQ(model->streamer()->default_format()->Describe(), "\"gru_1\" [1,1,5]");
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence(2)));
}

TEST_F(Streaming, RemembersTheFramesThatADelayNeeds) {
  const ValueId padded = Op("Concat", {Weights({2, 1, 4}), x_}, {{"axis", int64_t{0}}});
  Output("y", Gru(Op("Sub", {x_, Frames(padded, 0, -2)}), 4, 6).y);
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence()));
}

TEST_F(Streaming, FeedsBackACacheOfFrames) {
  const ValueId joined = Op("Concat", {Input("cache_in", {2, 1, 4}), x_}, {{"axis", int64_t{0}}});
  Output("y", Gru(Op("Sub", {x_, Frames(joined, 0, -2)}), 4, 6).y);
  Output("cache_out", Frames(joined, -2, kEnd));
  const auto model = Compile();
  EXPECT_TRUE(model->analysis().IsStateInput(1));
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence()));
}

TEST_F(Streaming, KeepsTimeThroughASqueezeOfAllAxes) {
  Output("y", Op("Squeeze", {Op("MatMul", {Gru(x_, 4, 6).y, Weights({6, 1})})}));
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence()));
}

TEST_F(Streaming, HoldsAnInputWithoutTimeForEveryStep) {
  Output("y", Gru(Op("Mul", {x_, Input("gain", {4})}), 4, 6).y);
  NamedTensors inputs = Sequence();
  inputs.push_back({"gain", Must(Random({4}, 2))});
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), inputs));
}

TEST_F(Streaming, NamesAGruThatRunsBackward) {
  EXPECT_THAT(ObstacleWithOutput(Gru(x_, 4, 6, kNoValue, "bidirectional").y),
              ::testing::StartsWith(
                  "GRU node \"rnn\" runs backward in time; for an answer to each window"));
}

TEST_F(Streaming, RefusesANodeThatMixesFrames) {
  EXPECT_THAT(ObstacleWithOutput(Op("Softmax", {Gru(x_, 4, 6).y}, {{"axis", int64_t{0}}})),
              HasSubstr("Softmax node #3 mixes frames"));
}

TEST_F(Streaming, RefusesTheLastStateAppliedToEveryFrame) {
  const GruValues gru = Gru(x_, 4, 6);
  EXPECT_THAT(ObstacleWithOutput(Op("Add", {gru.y, gru.final_state})),
              HasSubstr("applies the end of the sequence"));
}

TEST_F(Streaming, RefusesTheFirstFrame) {
  EXPECT_THAT(ObstacleWithOutput(Op("Gather", {Gru(x_, 4, 6).y, Index(0)})),
              HasSubstr("takes a frame other than the last"));
}

TEST_F(Streaming, RefusesACapThatNoTestSequenceReaches) {
  EXPECT_THAT(ObstacleWithOutput(Frames(Gru(x_, 4, 6).y, 0, 1'000'000)),
              HasSubstr("limits the number of frames"));
}

TEST_F(Streaming, RefusesArithmeticOnTheLength) {
  const ValueId length =
      Op("Cast", {Op("Shape", {x_}, {{"end", int64_t{1}}})}, {{"to", int64_t{1}}});
  EXPECT_THAT(ObstacleWithOutput(Op("Div", {Gru(x_, 4, 6).y, length})),
              HasSubstr("depends on the number of frames"));
}

TEST_F(Streaming, RefusesAFunctionOfTheLengthThatOnlyLongStreamsShow) {
  const ValueId floor = Op("Max", {Op("Shape", {x_}, {{"end", int64_t{1}}}), Ints({16000})});
  EXPECT_THAT(
      ObstacleWithOutput(Op("Div", {Gru(x_, 4, 6).y, Op("Cast", {floor}, {{"to", int64_t{1}}})})),
      HasSubstr("depends on the number of frames"));
}

TEST_F(Streaming, RefusesSegmentsThatOnlyLongStreamsShow) {
  const ValueId length = Op("Shape", {x_}, {{"end", int64_t{1}}});
  const ValueId segments = Op("Div", {Op("Add", {length, Ints({15999})}), Ints({16000})});
  const ValueId shape = Op("Concat", {Ints({-1}), segments, Ints({4})}, {{"axis", int64_t{0}}});
  const ValueId y = Gru(Op("Reshape", {x_, shape}), 4, 6).y;
  EXPECT_THAT(ObstacleWithOutput(y), HasSubstr("does not take every number of frames"));
}

TEST_F(Streaming, AllowsAWideConstantThatIsComputedForEachFrame) {
  // For a million frames, it would take 4 GB.
  const ValueId wide = Op("MatMul", {x_, Weights({4, 1024})});
  const ValueId repeated = Op("Expand", {Weights({1024}), Op("Shape", {wide})});
  Output("y", Gru(Op("Max", {wide, Op("Tanh", {repeated})}), 1024, 6).y);
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence()));
}

TEST_F(Streaming, RefusesACapThatIsHiddenInTheSizeOfATable) {
  const ValueId length = Op("Shape", {x_}, {{"end", int64_t{1}}});
  const ValueId capped = Op("Shape", {Op("Slice", {Weights({16000}), Ints({0}), length})});
  const ValueId y = Gru(Op("Slice", {x_, Ints({0}), capped}), 4, 6).y;
  EXPECT_THAT(ObstacleWithOutput(y), HasSubstr("depends on the number of frames"));
}

TEST_F(Streaming, StartsAGruFromAnInputThatIsNotFedBack) {
  Output("y", Gru(x_, 4, 6, Input("speaker", {1, 1, 6})).y);
  NamedTensors inputs = Sequence();
  inputs.push_back({"speaker", Must(Random({1, 1, 6}, 2))});
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), inputs));
}

TEST_F(Streaming, RefusesABatchSizeAtWhichAReshapeMixesFrames) {
  const ValueId batch = Op("Shape", {x_}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
  const ValueId shape = Op("Concat", {batch, Ints({-1, 6})}, {{"axis", int64_t{0}}});
  Output("y", Op("Reshape", {Gru(x_, 4, 6).y, shape}));
  const auto model = Compile();
  EXPECT_TRUE(StreamsLikeWhole(*model, Sequence()));
  const NamedTensors two = {{"x", Must(Zeros({1, 5, 2, 4}))}};
  EXPECT_ERROR(model->streamer()->Prepare(two, 1, {}), kInvalidArgument, "splits the time axis");
}

TEST_F(Streaming, TakesOnlyCallsIfStateIsFedBackToTheWrongGru) {
  const GruValues first = Gru(x_, 4, 6, Input("a", {1, 1, 6}));
  const GruValues second = Gru(first.y, 6, 6, Input("b", {1, 1, 6}));
  Output("y", second.y);
  Output("p", second.final_state);
  Output("q", first.final_state);
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence()));
  const auto crossed = Compile({.state = {{{"a", "p"}, {"b", "q"}}}});
  EXPECT_EQ(crossed->analysis().kind(), SessionKind::kCalls);
}

TEST_F(Streaming, DoesNotFeedBackStateThatComesInAnotherOrder) {
  const GruValues gru = Gru(x_, 4, 6, Input("h", {1, 1, 6}));
  Output("h_out", Op("Slice", {gru.final_state, Ints({-1}), Ints({-kEnd}), Ints({2}), Ints({-1})}));
  Output("y", gru.y);
  EXPECT_TRUE(Compile()->analysis().state.empty());
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence()));
}

TEST_F(Streaming, DoesNotFeedBackStateThatIsChangedInAWayThatNoTestSequenceShows) {
  const ValueId cap = graph.AddConstant(Must(Create({}, {0.999F})));
  const GruValues gru = Gru(x_, 4, 6, Op("Min", {Input("h", {1, 1, 6}), cap}));
  Output("h_out", gru.final_state);
  Output("y", gru.y);
  EXPECT_TRUE(Compile()->analysis().state.empty());
  EXPECT_TRUE(StreamsLikeWhole(*Compile(), Sequence()));
}

TEST_F(Streaming, DoesNotTakeAModelWithAShortTableOfPositionsForACell) {
  const ValueId length = Op("Shape", {x_}, {{"end", int64_t{1}}});
  const ValueId positions = Op("Slice", {Weights({100, 1, 4}), Ints({0}), length});
  const GruValues gru = Gru(Op("Add", {x_, positions}), 4, 6, Input("h", {1, 1, 6}));
  Output("h_out", gru.final_state);
  EXPECT_THAT(ObstacleWithOutput(gru.y), HasSubstr("does not take every number of frames"));
}

TEST_F(Streaming, AsksWhichOfTwoOutputsIsFedBack) {
  const GruValues gru = Gru(x_, 4, 6, Input("a", {1, 1, 6}));
  Output("p", gru.final_state);
  Output("q", Op("Identity", {gru.final_state}));
  EXPECT_THAT(Compile()->analysis().obstacle, HasSubstr(R"({"state": {"a": "p"}})"));
  EXPECT_TRUE(StreamsLikeWhole(*Compile({.state = {{{"a", "q"}}}}), Sequence()));
}

TEST_F(Streaming, RefusesWrongHints) {
  Output("y", Gru(x_, 4, 6).y);
  EXPECT_ERROR(Model::Compile(graph, {}, {.time_axis = {{"z", 0}}}), kInvalidArgument, "\"z\"");
  EXPECT_ERROR(Model::Compile(graph, {}, {.time_axis = {{"x", 3}}}), kInvalidArgument, "axis 3");
  EXPECT_ERROR(Model::Compile(graph, {}, {.time_axis = {{"y", 1}}}), kInvalidArgument, "on axis 0");
  EXPECT_ERROR(Model::Compile(graph, {}, {.state = {{{"x", "y"}}}}), kInvalidArgument, "one type");
}

std::shared_ptr<const Model> ModelOfLength(int64_t frames, bool explicit_state) {
  GraphBuilder builder;
  const ValueId x = builder.Input("x", {frames, 1, 4});
  const auto gru = builder.Gru(x, 4, 6, explicit_state ? builder.Input("h", {1, 1, 6}) : kNoValue);
  builder.Output("y", gru.y);
  builder.Output("hn", gru.final_state);
  return builder.Compile();
}

TEST(FixedLength, IsEnforcedAndMakesWindows) {
  const auto model = ModelOfLength(30, false);
  EXPECT_THAT(model->analysis().input_axes, ElementsAre(0));
  EXPECT_EQ(model->analysis().kind(), SessionKind::kWindows);
  const NamedTensors shorter = {{"x", Must(Zeros({29, 1, 4}))}};
  EXPECT_ERROR(model->Prepare(shorter), kInvalidArgument, "has shape [29,1,4], expected [30,1,4]");
}

TEST(FixedLength, DoesNotGuessThatABatchOfOneIsTime) {
  GraphBuilder builder;
  const ValueId x = builder.Op("Reshape", {builder.Input("x", {1, 4}), builder.Ints({1, 1, 4})});
  builder.Output("y", builder.Gru(x, 4, 6).y);
  const NamedTensors three = {{"x", Must(Zeros({3, 4}))}};
  EXPECT_ERROR(builder.Compile()->Prepare(three), kInvalidArgument, "expected [1,4]");
}

TEST(FixedLength, OfACellAsksForItsTimeAxisWhenItIsGivenSeveralFrames) {
  GraphBuilder builder;
  const ValueId x = builder.Op("Reshape", {builder.Input("x", {1, 4}), builder.Ints({1, 1, 4})});
  builder.Output("hn", builder.Gru(x, 4, 6, builder.Input("h", {1, 1, 6})).final_state);
  const NamedTensors three = {{"x", Must(Zeros({3, 4}))}};
  EXPECT_ERROR(builder.Compile()->Prepare(three), kInvalidArgument, "\"time_axis\" in model.json");
  EXPECT_OK(builder.Compile({.time_axis = {{"x", 0}}})->Prepare(three));
}

TEST(FixedLength, OfOneFrameKeepsEachFramesAnswerOrWarns) {
  GraphBuilder builder;
  const auto gru = builder.Gru(builder.Input("x", {1, 1, 4}), 4, 6, builder.Input("h", {1, 1, 6}));
  builder.Output("hn", gru.final_state);
  builder.Output("like_x", builder.Op("MatMul", {gru.final_state, builder.Weights({6, 2})}));
  builder.Output("flat", builder.Op("Squeeze", {gru.y, builder.Ints({0})}));
  const auto model = builder.Compile();
  EXPECT_THAT(model->analysis().output_axes, ElementsAre(kNoTimeAxis, 0, kNoTimeAxis));
  EXPECT_THAT(model->warnings(), ElementsAre(HasSubstr("\"flat\" has no time axis")));
}

TEST(FixedLength, OfOneFrameDoesNotStreamIfItsStateCannotBeFedBack) {
  GraphBuilder builder;
  const auto gru = builder.Gru(builder.Input("x", {1, 1, 4}), 4, 6, builder.Input("h", {1, 1, 6}));
  builder.Output("h_out", builder.Op("Squeeze", {gru.final_state, builder.Ints({0})}));
  EXPECT_THAT(builder.Compile()->analysis().obstacle,
              HasSubstr("state must keep its type and shape"));
}

TEST(FixedLength, OfOneFrameIsRunFrameByFrame) {
  const NamedTensors inputs = {{"x", Must(Random({9, 1, 4}, 3))}};
  for (const bool explicit_state : {false, true}) {
    const NamedTensors expected = RunWhole(*ModelOfLength(9, explicit_state), inputs);
    const auto model = ModelOfLength(1, explicit_state);
    const NamedTensors got = RunWhole(*model, inputs);
    EXPECT_TRUE(IsClose(got[0].tensor, expected[0].tensor));
    EXPECT_TRUE(IsClose(got[1].tensor, expected[1].tensor));
    EXPECT_TRUE(StreamsLikeWhole(*model, inputs));
  }
}

}  // namespace
}  // namespace gruve
