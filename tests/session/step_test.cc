#include <cmath>
#include <limits>

#include "harness.h"

namespace gruve {
namespace {

class Steps : public ::testing::Test, public SessionHarness {
 protected:
  Tensor Part(int64_t start, int64_t count) const { return x_.Slice(1, start, count); }
  ::testing::AssertionResult Continues(const SessionSummary& session, int64_t start,
                                       int64_t count) {
    const auto job = Step(session, start, Part(start, count));
    if (!job->row().status.ok()) return IsOk(job->row().status);
    return IsClose(job->y(), y_.Slice(0, start, count));
  }

  const Tensor x_ = Frames(20, 1);
  const Tensor y_ = Whole(x_);
  const SessionSummary a_ = Open("a");
};

TEST_F(Steps, ARepeatGetsTheSameReplyAndDoesNotAdvance) {
  // The outputs of one frame are kept. Those of five are larger than the state, and are computed
  // again.
  int64_t position = 0;
  for (const int64_t frames : {5, 1, 5}) {
    const auto first = Step(a_, position, Part(position, frames));
    for (int repeat = 0; repeat < 2; ++repeat) {
      const auto again = Step(a_, position, Part(position, frames));
      EXPECT_OK(again->row().status);
      EXPECT_TRUE(IsClose(again->y(), first->y(), 1e-6));
      EXPECT_EQ(again->row().position, position + frames);
    }
    position += frames;
  }
  EXPECT_TRUE(Continues(a_, position, 3));
}

TEST_F(Steps, AnyOtherPositionIsRefusedWithTheCurrentOne) {
  ASSERT_TRUE(Continues(a_, 0, 2));
  ASSERT_TRUE(Continues(a_, 2, 2));
  for (const int position : {0, 3, 5}) {
    const auto job = Step(a_, position, Part(position, 2));
    EXPECT_ERROR(job->row().status, kOutOfRange, "is at position 4, not");
    EXPECT_EQ(job->row().position, 4);
  }
  EXPECT_ERROR(Step(a_, 2, Part(9, 2))->row().status, kOutOfRange,
               "took other input at position 2");
  EXPECT_ERROR(Step(a_, 2, Part(2, 1))->row().status, kOutOfRange, "took other input");
  EXPECT_TRUE(Continues(a_, 4, 1));
}

TEST_F(Steps, AnEmptyStepChangesNothing) {
  ASSERT_TRUE(Continues(a_, 0, 2));
  const auto empty = Step(a_, 2, Part(0, 0));
  EXPECT_OK(empty->row().status);
  EXPECT_EQ(empty->row().position, 2);
  EXPECT_TRUE(Continues(a_, 0, 2)) << "the step before can still be repeated";
  EXPECT_TRUE(Continues(a_, 2, 2));
}

TEST_F(Steps, ARowThatIsNotFiniteFailsAloneAndChangesNothing) {
  const SessionSummary b = Open("b");
  for (const float bad :
       {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    const Tensor both = Must(Zeros({2, 3, 1, kInput}));
    std::copy_n(x_.data<float>(), 3 * kInput, both.At(1).data<float>());
    both.data<float>()[5] = bad;
    const auto job = Send({a_, b}, both);
    worker.RunAll();
    EXPECT_ERROR(job->row(0).status, kInvalidArgument, "input \"x\" holds NaN or infinity");
    EXPECT_TRUE(IsClose(job->y(0), Must(Zeros({3, 1, kHidden})), 0));
    EXPECT_TRUE(IsClose(job->y(1), y_.Slice(0, 0, 3)));
  }
  EXPECT_TRUE(Continues(a_, 0, 3));
}

TEST_F(Steps, AStepThatWouldSpoilTheStateIsRefused) {
  GraphBuilder builder;
  const ValueId logarithm = builder.Op("Log", {builder.Input("x", {-1, 1, kInput})});
  builder.Output("y", builder.Gru(logarithm, kInput, kHidden).y);
  served = std::make_shared<const ServedModel>(ServedModel{"log", builder.Compile()});
  const SessionSummary session = Open("s");
  const Tensor negative = Must(Random({1, 2, 1, kInput}, 1, -2, -1));
  EXPECT_ERROR(Step(session, 0, negative)->row().status, kInvalidArgument, "into its state");
  const Tensor positive = Must(Random({1, 2, 1, kInput}, 1, 1, 2));
  EXPECT_TRUE(IsClose(Step(session, 0, positive)->y(), Whole(positive)));
}

TEST_F(Steps, AWrongShapeFailsTheRequestAndReleasesItsSessions) {
  EXPECT_ERROR(Step(a_, 0, Must(Zeros({1, 2, 1, 5})))->status(), kInvalidArgument,
               R"(model "gru": input "x" has shape [2,1,5], expected [time,batch,4])");
  EXPECT_ERROR(Step(a_, 0, Must(Zeros({2, 2, 1, 4})))->status(), kInvalidArgument, "1 rows");
  EXPECT_TRUE(Continues(a_, 0, 1));
}

TEST_F(Steps, TheFirstStepFixesTheBatchSize) {
  const Tensor three = Must(Random({1, 2, 3, kInput}, 4));
  EXPECT_TRUE(IsClose(Step(a_, 0, three)->y(), Whole(three)));
  EXPECT_EQ(table.state_bytes(), 3 * kStateBytes);
  EXPECT_ERROR(Step(a_, 2, Part(0, 1))->row().status, kInvalidArgument,
               R"(has state "gru_0" [1,3,6])");
}

TEST_F(Steps, StepsOfOneSessionThatOverlapRunInOrder) {
  std::vector<std::shared_ptr<TestSteps>> jobs;
  SessionSummary session = a_;
  for (session.position = 0; session.position < 20; ++session.position) {
    jobs.push_back(Send({session}, Part(session.position, 1)));
  }
  worker.RunAll();
  for (int frame = 0; frame < 20; ++frame)
    EXPECT_TRUE(IsClose(jobs[frame]->y(), y_.Slice(0, frame, 1)));
}

TEST_F(Steps, ASessionMayBeInOneMessageTwice) {
  SessionSummary later = a_;
  later.position = 10;
  const auto job = Send({a_, later}, x_.View(Must(Dims::Packed({2, 10, 1, kInput}))));
  worker.RunAll();
  EXPECT_TRUE(IsClose(job->y(1), y_.Slice(0, 10, 10)));
}

TEST_F(Steps, MessagesOfDifferentLengthsRunAsOneBatch) {
  const auto first = Send({a_}, Part(0, 3));
  const auto second = Send({Open("b")}, Part(0, 17));
  worker.RunNext();
  ASSERT_TRUE(first->is_finished() && second->is_finished());
  EXPECT_TRUE(IsClose(first->y(), y_.Slice(0, 0, 3)));
  EXPECT_TRUE(IsClose(second->y(), y_.Slice(0, 0, 17)));
}

TEST_F(Steps, ALongStepLeavesTheWorkerFree) {
  const Tensor recording = Frames(150'000, 2);
  const auto job = Send({a_}, recording);
  EXPECT_FALSE(worker.has_work());
  EXPECT_EQ(job->row().position, 150'000);
}

TEST_F(Steps, SessionsKeepTheVersionThatTheyOpenedOn) {
  served = MakeModel("gru", /*variant=*/1);
  const Tensor both = x_.View(x_.dims().With(0, 2, 0));
  const auto job = Send({a_, Open("new")}, both);
  worker.RunAll();
  EXPECT_TRUE(IsClose(job->y(0), y_));
  EXPECT_TRUE(IsClose(job->y(1), Whole(x_)));
  EXPECT_FALSE(IsClose(job->y(1), y_));
}

TEST_F(Steps, AVersionWithOtherOutputsCannotShareAMessage) {
  GraphBuilder builder;
  const ValueId y = builder.Gru(builder.Input("x", {-1, -1, kInput}), kInput, kHidden).y;
  builder.Output("y", y);
  builder.Output("negated", builder.Op("Neg", {y}));
  served = std::make_shared<const ServedModel>(ServedModel{"gru", builder.Compile(), 2, "two"});
  const Tensor both = x_.View(x_.dims().With(0, 2, 0));
  for (const std::vector<SessionSummary>& sessions :
       {std::vector{Open("b"), a_}, {a_, Open("c")}}) {
    const auto job = Send(sessions, both);
    worker.RunAll();
    EXPECT_OK(job->row(0).status);
    EXPECT_ERROR(job->row(1).status, kInvalidArgument, "in a separate message");
  }
}

TEST_F(Steps, AResetStartsANewUniqueNumberAndRefusesTheOld) {
  ASSERT_TRUE(Continues(a_, 0, 4));
  const SessionSummary reset = Must(Reset("a"));
  const auto stale = Step(a_, 0, Part(0, 4));
  EXPECT_ERROR(stale->row().status, kAborted, "generation");
  EXPECT_EQ(stale->row().generation, reset.generation);
  EXPECT_TRUE(Continues(reset, 0, 2));
}

TEST_F(Steps, AForkAndAGivenStateContinueTheStream) {
  ASSERT_TRUE(Continues(a_, 0, 4));
  const SessionSummary fork = Must(Fork("a", ""));
  ASSERT_OK(Step(a_, 4, Frames(3, 9))->row().status);
  EXPECT_TRUE(Continues(fork, 4, 5));

  const SessionSummary given = Open("given", {.state = {{"gru_0", y_.Slice(0, 3, 1)}}});
  EXPECT_TRUE(IsClose(Step(given, 0, Part(4, 5))->y(), y_.Slice(0, 4, 5)));
}

TEST_F(Steps, AnIdThatIsOpenedAgainStartsAfresh) {
  ASSERT_TRUE(Continues(a_, 0, 4));
  ASSERT_OK(Close("a"));
  const SessionSummary again = Open("a");
  EXPECT_ERROR(Step(a_, 0, Part(0, 4))->row().status, kAborted, "generation");
  EXPECT_TRUE(Continues(again, 0, 2));
}

TEST_F(Steps, ACloseWaitsForTheStepBeforeItAndFailsTheOneAfter) {
  const auto before = Send({a_}, Part(0, 1));
  SessionContext context(storage, worker);
  CloseSession(a_.name(), context, [](const auto& closed) { EXPECT_OK(closed); });
  const auto after = Send({a_}, Part(0, 1));
  worker.RunAll();
  EXPECT_OK(before->row().status);
  EXPECT_ERROR(after->row().status, kFailedPrecondition, "was closed");
  EXPECT_EQ(table.session_count(), 0);
}

TEST_F(Steps, SequencesThatOverlapStartAndEndInOrderOfArrival) {
  const std::vector<std::pair<int, int>> marks_and_frames = {
      {kStart, 0}, {kNext, 1}, {kStart, 0}, {kNext, 1}, {kEnd, 2}, {kStart | kEnd, 0}};
  std::vector<std::shared_ptr<TestSteps>> jobs;
  jobs.reserve(marks_and_frames.size());
  for (const auto& [marks, frame] : marks_and_frames) {
    jobs.push_back(SendNext("s", marks, Part(frame, 1)));
  }
  const auto late = SendNext("s", kNext, Part(1, 1));
  worker.RunAll();
  for (size_t index = 0; index < jobs.size(); ++index) {
    EXPECT_OK(jobs[index]->row().status);
    EXPECT_TRUE(IsClose(jobs[index]->y(), y_.Slice(0, marks_and_frames[index].second, 1)));
  }
  EXPECT_ERROR(late->row().status, kFailedPrecondition, "was closed");
  EXPECT_ERROR(StepNext("never", kNext, Part(0, 1))->row().status, kNotFound, "unknown");
  EXPECT_EQ(table.session_count(), 1);
}

TEST_F(Steps, ASequenceMayComputeNotANumberUntilItStartsAgain) {
  const Tensor spoilt = Frames(1, 3);
  spoilt.data<float>()[0] = std::numeric_limits<float>::quiet_NaN();
  ASSERT_OK(StepNext("s", kStart, spoilt)->row().status);
  EXPECT_TRUE(std::isnan(StepNext("s", kNext, Part(0, 1))->y().data<float>()[0]));
  EXPECT_TRUE(IsClose(StepNext("s", kStart, Part(0, 1))->y(), y_.Slice(0, 0, 1)));
}

}  // namespace
}  // namespace gruve
