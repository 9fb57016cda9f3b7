// Sessions of windows, against whole runs of each window.

#include "gmock/gmock.h"
#include "gruve/model_testing/models.h"
#include "gruve/tensor/copy.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

constexpr int64_t kWindow = 6;
constexpr int64_t kFree = -1;

// A dense layer on each frame of x [frames,1,4], and a GRU.
GraphBuilder DenseAndGru(int64_t frames, const std::string& direction = "forward") {
  GraphBuilder b;
  const ValueId dense = b.Op("MatMul", {b.Input("x", {frames, 1, 4}), b.Weights({4, 3})});
  b.Output("y", b.Gru(b.Op("Tanh", {dense}), 3, 5, kNoValue, direction).y);
  return b;
}

// Checks a session on `model` against Infer on each window of `fixed`.
void ExpectEachWindow(const Model& model, const Model& fixed, int64_t hop) {
  const Tensor x = Must(Random({23, 1, 4}, 1, -1));
  std::vector<Tensor> answers;
  for (int64_t start = 0; start + kWindow <= x.size(0); start += hop) {
    const Tensor y = RunWhole(fixed, {{"x", Must(CopyOf(x.Slice(0, start, kWindow)))}})[0].tensor;
    answers.push_back(y.View(y.dims().By(1)));
  }
  for (const int64_t chunk : {1, 4, 23}) {
    EXPECT_TRUE(IsClose(RunInChunks(model, {{"x", x}}, chunk)[0].tensor, JoinAlong(0, answers)));
  }
}

TEST(WindowSessions, AnswerEachWindowOfABidirectionalModelAtAnyHop) {
  for (const int64_t hop : {1, 4, 6, 9}) {
    const auto model = DenseAndGru(kWindow, "bidirectional").Compile({.hop = hop});
    ExpectEachWindow(*model, *model, hop);
  }
}

TEST(WindowSessions, StartABackwardLayerFromZeroIfItsStateIsLeftOut) {
  GraphBuilder b;
  const auto gru = b.Gru(b.Input("x", {kWindow, 1, 4}), 4, 5, b.Input("h0", {1, 1, 5}), "reverse");
  b.Output("y", gru.y);
  b.Output("hn", gru.final_state);
  ASSERT_EQ(b.Compile()->analysis().kind(), SessionKind::kWindows);
  ExpectEachWindow(*b.Compile(), *b.Compile(), 1);
}

TEST(WindowSessions, KeepWhatTheWorkOnEachFrameGives) {
  const auto model = DenseAndGru(kWindow).Compile();
  EXPECT_THAT(model->streamer()->default_format()->Describe(), ::testing::HasSubstr("[5,1,3]"));
}

TEST(WindowSessions, CanBeAskedOfAModelOfFreeLength) {
  const auto model = DenseAndGru(kFree, "bidirectional").Compile({.window = kWindow});
  ExpectEachWindow(*model, *DenseAndGru(kWindow, "bidirectional").Compile(), 1);
}

TEST(WindowSessions, FindTheTimeAxisOfALayerThatWasUnrolled) {
  GraphBuilder b;
  const ValueId x = b.Input("x", {kWindow, 1, 4});
  ValueId state = b.Weights({1, 4});
  for (int64_t frame = 0; frame < kWindow; ++frame) {
    const ValueId index = b.graph.AddConstant(Must(CreateInts({}, {frame})));
    state = b.Op("Tanh", {b.Op("Add", {b.Op("Gather", {x, index}), b.Op("Neg", {state})})});
  }
  b.Output("y", state);
  ExpectEachWindow(*b.Compile(), *b.Compile(), 1);
}

TEST(WindowSessions, GiveWayToCarriedStateOnlyInACausalModel) {
  const NamedTensors inputs = {{"x", Must(Random({23, 1, 4}, 1))}};
  const auto carried = DenseAndGru(kWindow).Compile({.carries_state = true});
  EXPECT_TRUE(IsClose(RunInChunks(*carried, inputs, 4)[0].tensor,
                      RunWhole(*DenseAndGru(kFree).Compile(), inputs)[0].tensor));
  EXPECT_ERROR(Model::Compile(DenseAndGru(kWindow, "reverse").graph, {}, {.carries_state = true}),
               kInvalidArgument, "runs backward");
}

TEST(WindowSessions, RefuseSettingsThatDoNotFit) {
  const auto compile = [](int64_t frames, const ModelHints& hints) {
    return Model::Compile(DenseAndGru(frames).graph, {}, hints);
  };
  EXPECT_ERROR(compile(kWindow, {.window = 7}), kInvalidArgument, "fixed at 6 frames");
  EXPECT_ERROR(compile(kFree, {.hop = 2}), kInvalidArgument, "no sessions of windows");
  EXPECT_ERROR(compile(kFree, {.window = 6'000'000}), kInvalidArgument, "limit");
}

}  // namespace
}  // namespace gruve
