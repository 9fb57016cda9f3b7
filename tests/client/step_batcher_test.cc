#include "gruve/client/internal/step_batcher.h"

#include "gmock/gmock.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve::internal {
namespace {

using testing::ElementsAre;

class StepBatcherTest : public testing::Test, public StepStream {
 protected:
  void Send(const v1::StreamRequest& request) override { sent_.push_back(request); }
  absl::StatusOr<bool> Receive(v1::StreamResponse&, Clock::time_point) override { return false; }
  void Cancel() override {}

  // Each step's inputs hold its number.
  void AddSteps(int count, const std::string& model = "a", int64_t frames = 1) {
    for (int i = 0; i < count; ++i) {
      v1::SessionInfo info;
      info.set_model(model);
      const auto session = std::make_shared<ClientSession>(info, nullptr);
      const Tensor x = Must(Create({frames}, std::vector<float>(frames, steps_++)));
      ASSERT_OK(session->step.Assign(model, {{"x", x}}));
      batcher_.AddStep(session->step, {session}, now_);
      batcher_.Flush(*this);
    }
  }

  std::vector<int> RowsSent() const {
    std::vector<int> rows;
    for (const v1::StreamRequest& request : sent_) rows.push_back(request.step().ids_size());
    return rows;
  }

  StepBatcher batcher_{std::chrono::seconds(60)};
  Clock::time_point now_;
  int steps_ = 0;
  std::vector<v1::StreamRequest> sent_;
};

TEST_F(StepBatcherTest, SendsALoneStepAtOnceAndPacksThoseThatWait) {
  AddSteps(5);
  EXPECT_THAT(RowsSent(), ElementsAre(1, 1));
  ASSERT_TRUE(batcher_.Take(sent_[0].tag()));
  batcher_.Flush(*this);
  ASSERT_THAT(RowsSent(), ElementsAre(1, 1, 3));
  EXPECT_TRUE(IsClose(Must(BorrowTensors(sent_[2].step().inputs()))[0].tensor,
                      Must(Create({3, 1}, {2, 3, 4}))));
}

TEST_F(StepBatcherTest, NeverHoldsAFullMessage) {
  AddSteps(600);
  EXPECT_THAT(RowsSent(), ElementsAre(1, 1, 256, 256));
  sent_.clear();
  AddSteps(5, "a", 150000);
  EXPECT_THAT(RowsSent(), ElementsAre(1, 1, 2));
}

TEST_F(StepBatcherTest, SplitsAMessageThatWasTooLarge) {
  AddSteps(5);
  ASSERT_TRUE(batcher_.Take(sent_[0].tag()));
  batcher_.Flush(*this);
  batcher_.AddHalves(*batcher_.Take(sent_[2].tag()), now_);
  batcher_.Flush(*this);
  ASSERT_THAT(RowsSent(), ElementsAre(1, 1, 3, 1, 2));
  EXPECT_TRUE(IsClose(Must(BorrowTensors(sent_[4].step().inputs()))[0].tensor,
                      Must(Create({2, 1}, {3, 4}))));
}

TEST_F(StepBatcherTest, KeepsModelsAndShapesApart) {
  AddSteps(3, "a", 1);
  AddSteps(1, "b", 1);
  AddSteps(1, "a", 2);
  ASSERT_THAT(RowsSent(), ElementsAre(1, 1, 1, 1));
  EXPECT_EQ(sent_[2].step().model(), "b");
  EXPECT_THAT(sent_[3].step().inputs(0).dims(), ElementsAre(1, 2));
}

TEST_F(StepBatcherTest, GivesUpAMessageOnce) {
  AddSteps(4);
  ASSERT_TRUE(batcher_.Take(sent_[0].tag()));
  EXPECT_FALSE(batcher_.Take(sent_[0].tag()));
  EXPECT_EQ(batcher_.TakeExpired(Clock::time_point::max()).size(), 2);
  EXPECT_TRUE(batcher_.empty());
}

TEST_F(StepBatcherTest, GivesALateStepItsFullTime) {
  AddSteps(3);
  now_ += std::chrono::seconds(59);
  AddSteps(1);
  EXPECT_EQ(batcher_.TakeExpired(now_ + std::chrono::seconds(60)).size(), 3);
  EXPECT_FALSE(batcher_.empty());
}

}  // namespace
}  // namespace gruve::internal
