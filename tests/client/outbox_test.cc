#include "gruve/client/internal/outbox.h"

#include "gmock/gmock.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve::internal {
namespace {

using testing::ElementsAre;

class OutboxTest : public testing::Test, public StepStream {
 protected:
  void Send(const v1::StreamRequest& request) override { sent_.push_back(request); }
  absl::StatusOr<bool> Receive(v1::StreamResponse&, Clock::time_point) override { return false; }
  void Cancel() override {}

  // Each step's inputs hold its number.
  void AddSteps(int count, const std::string& model = "a", int64_t frames = 1) {
    for (int i = 0; i < count; ++i) {
      auto cursor = std::make_shared<Cursor>();
      cursor->model = model;
      const Tensor x = Must(Create({frames}, std::vector<float>(frames, steps_++)));
      ASSERT_OK(cursor->step.Assign(model, {{"x", x}}));
      outbox_.AddStep(cursor->step, {cursor}, now_);
      outbox_.Flush(*this);
    }
  }

  std::vector<int> RowsSent() const {
    std::vector<int> rows;
    for (const v1::StreamRequest& request : sent_) rows.push_back(request.step().ids_size());
    return rows;
  }

  Outbox outbox_{std::chrono::seconds(60)};
  Clock::time_point now_;
  int steps_ = 0;
  std::vector<v1::StreamRequest> sent_;
};

TEST_F(OutboxTest, SendsALoneStepAtOnceAndPacksThoseThatWait) {
  AddSteps(5);
  EXPECT_THAT(RowsSent(), ElementsAre(1, 1));
  ASSERT_TRUE(outbox_.Take(sent_[0].tag()));
  outbox_.Flush(*this);
  ASSERT_THAT(RowsSent(), ElementsAre(1, 1, 3));
  EXPECT_TRUE(IsClose(Must(BorrowTensors(sent_[2].step().inputs()))[0].tensor,
                      Must(Create({3, 1}, {2, 3, 4}))));
}

TEST_F(OutboxTest, NeverHoldsAFullMessage) {
  AddSteps(600);
  EXPECT_THAT(RowsSent(), ElementsAre(1, 1, 256, 256));
  sent_.clear();
  AddSteps(5, "a", 150000);
  EXPECT_THAT(RowsSent(), ElementsAre(1, 1, 2));
}

TEST_F(OutboxTest, SplitsAParcelThatWasTooLarge) {
  AddSteps(5);
  ASSERT_TRUE(outbox_.Take(sent_[0].tag()));
  outbox_.Flush(*this);
  outbox_.AddHalves(*outbox_.Take(sent_[2].tag()), now_);
  outbox_.Flush(*this);
  ASSERT_THAT(RowsSent(), ElementsAre(1, 1, 3, 1, 2));
  EXPECT_TRUE(IsClose(Must(BorrowTensors(sent_[4].step().inputs()))[0].tensor,
                      Must(Create({2, 1}, {3, 4}))));
}

TEST_F(OutboxTest, KeepsModelsAndShapesApart) {
  AddSteps(3, "a", 1);
  AddSteps(1, "b", 1);
  AddSteps(1, "a", 2);
  ASSERT_THAT(RowsSent(), ElementsAre(1, 1, 1, 1));
  EXPECT_EQ(sent_[2].step().model(), "b");
  EXPECT_THAT(sent_[3].step().inputs(0).dims(), ElementsAre(1, 2));
}

TEST_F(OutboxTest, GivesUpAParcelOnce) {
  AddSteps(4);
  ASSERT_TRUE(outbox_.Take(sent_[0].tag()));
  EXPECT_FALSE(outbox_.Take(sent_[0].tag()));
  EXPECT_EQ(outbox_.TakeIf([](const Parcel&) { return true; }).size(), 2);
  EXPECT_TRUE(outbox_.empty());
}

TEST_F(OutboxTest, GivesALateStepItsFullTime) {
  AddSteps(3);
  now_ += std::chrono::seconds(59);
  AddSteps(1);
  const auto overdue = [&](const Parcel& parcel) {
    return parcel.deadline < now_ + std::chrono::seconds(60);
  };
  EXPECT_EQ(outbox_.TakeIf(overdue).size(), 3);
  EXPECT_FALSE(outbox_.empty());
}

}  // namespace
}  // namespace gruve::internal
