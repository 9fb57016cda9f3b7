// Work whose requester goes away after it has started.

#include "gruve/serving/infer_job.h"
#include "harness.h"

namespace gruve {
namespace {

// It wants the answer the first `patience` times that it is asked.
class LeavingRequester final : public Requester {
 public:
  explicit LeavingRequester(int patience) : patience_(patience) {}

  absl::Status CheckWanted() const override {
    return patience_-- > 0 ? absl::OkStatus() : absl::CancelledError("it has left");
  }

 private:
  mutable std::atomic<int> patience_;
};

TEST(AbandonedWork, ALongStepStopsAndLeavesItsSessionAsItWas) {
  SessionHarness harness;
  const std::vector sessions = Must(harness.TryOpen({"leaves", "stays"}));
  const Tensor x = SessionHarness::Frames(1000, 1);
  const Tensor y = harness.Whole(x);
  const LeavingRequester requester(3);
  const auto left = std::make_shared<TestSteps>(std::vector{sessions[0]}, x);
  left->set_requester(&requester);
  StepJob::Start(left, harness.storage, harness.worker);
  const auto stayed = harness.Send({sessions[1]}, x);
  harness.worker.RunNext();

  EXPECT_ERROR(left->row().status, kCancelled, "it has left");
  EXPECT_EQ(left->row().position, 0);
  EXPECT_TRUE(IsClose(stayed->y(), y));
  EXPECT_TRUE(IsClose(harness.Step(sessions[0], 0, x)->y(), y));
}

TEST(AbandonedWork, ALongSequenceStopsWithinItsOnlyNode) {
  GraphBuilder builder;
  builder.Output("h", builder.Gru(builder.Input("x", {-1, 1, 1}), 1, 128).final_state);
  const auto model = builder.Compile();
  const NamedTensors inputs = Must(model->RandomInputs(250'000, 1));
  const LeavingRequester requester(5);
  Inference inference = Must(model->Prepare(inputs));
  inference.set_requester(&requester);
  Workspace workspace;
  EXPECT_ERROR(inference.RunAlone(model->outputs(), workspace), kCancelled, "it has left");
}

class AbandonedInference : public ::testing::Test {
 protected:
  AbandonedInference() {
    // It cannot run in steps, and is large enough to be stopped between its nodes.
    GraphBuilder builder;
    const ValueId x = builder.Input("x", {-1, 1, 64});
    const ValueId hidden = builder.Gru(x, 64, 64, kNoValue, "bidirectional").y;
    builder.Output("y", builder.Gru(hidden, 128, 64, kNoValue, "bidirectional").y);
    model_ = builder.Compile();
    inputs_ = Must(model_->RandomInputs(1000, 1));
  }

  Inference Prepare(const Requester* requester = nullptr) {
    Inference inference = Must(model_->Prepare(inputs_));
    outputs_.push_back(Must(Zeros(inference.OutputShape(0))));
    inference.SetDestination(0, outputs_.back());
    inference.set_requester(requester);
    return inference;
  }

  std::shared_ptr<const Model> model_;
  NamedTensors inputs_;
  std::vector<Tensor> outputs_;
  Workspace workspace_;
};

TEST_F(AbandonedInference, StopsBetweenNodes) {
  SessionHarness harness;
  const LeavingRequester requester(2);
  const auto outcome = std::make_shared<std::promise<absl::Status>>();
  ScheduleInference(
      Prepare(), [outcome](const absl::Status& status) { outcome->set_value(status); },
      harness.worker, &requester);
  EXPECT_ERROR(outcome->get_future().get(), kCancelled, "it has left");
  EXPECT_TRUE(IsClose(outputs_[0], Must(Zeros(outputs_[0].shape())), 0));
}

TEST_F(AbandonedInference, HarmsNoOtherOfItsBatch) {
  const LeavingRequester leaving(0);
  const LeavingRequester staying(1000);
  std::array inferences = {Prepare(&leaving), Prepare(&staying), Prepare(&leaving)};
  Inference::RunAll(std::array{inferences.data(), &inferences[1], &inferences[2]}, workspace_);
  ASSERT_OK(inferences[1].status);
  EXPECT_TRUE(IsClose(outputs_[1], RunWhole(*model_, inputs_)[0].tensor));
}

}  // namespace
}  // namespace gruve
