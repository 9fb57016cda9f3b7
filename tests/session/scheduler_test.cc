#include <random>
#include <thread>

#include "gmock/gmock.h"
#include "gruve/serving/infer_job.h"
#include "gruve/tensor/copy.h"
#include "harness.h"

namespace gruve {
namespace {

class IdleWork final : public Work {
 public:
  using Work::Work;
  void RunBatch(const Batch& /*batch*/, Worker& /*worker*/) override {}
};

TEST(WorkQueue, BatchesWhatHasQueuedUpAndTakesTurnsAmongKeys) {
  const int a = 0;
  const int b = 0;
  WorkQueue queue(Seconds(5));
  for (int index = 0; index < 5; ++index) queue.Add(std::make_unique<IdleWork>(&a, 100));
  queue.Add(std::make_unique<IdleWork>(&b, 1));
  std::vector<size_t> sizes;
  while (!queue.empty()) sizes.push_back(queue.Take({}).size());
  EXPECT_THAT(sizes, ::testing::ElementsAre(3, 1, 2));
}

TEST(Scheduler, RunsInferencesOfOneShapeAsOneBatch) {
  SessionHarness harness;
  std::vector<std::pair<Tensor, Tensor>> inputs_and_outputs;
  int finished = 0;
  for (const int64_t frames : {5, 5, 9, 5}) {
    const Tensor x = SessionHarness::Frames(frames, inputs_and_outputs.size());
    Inference inference = Must(harness.served->model->Prepare(NamedTensors{{"x", x.At(0)}}));
    inputs_and_outputs.emplace_back(x, Must(Zeros(inference.OutputShape(0))));
    inference.SetDestination(0, inputs_and_outputs.back().second);
    ScheduleInference(
        std::move(inference), [&](const absl::Status& status) { finished += status.ok(); },
        harness.worker);
  }
  harness.worker.RunNext();
  EXPECT_EQ(finished, 3);
  harness.worker.RunNext();
  for (const auto& [x, y] : inputs_and_outputs) EXPECT_TRUE(IsClose(y, harness.Whole(x)));
}

struct FickleRequester final : Requester {
  absl::Status CheckWanted() const override { return wanted; }
  absl::Status wanted;
};

// It takes a second of the harness's clock for each billion multiply-adds.
class TimedWork final : public Work {
 public:
  TimedWork(const WorkInfo& info, SessionHarness& harness, std::vector<absl::Status>& outcomes)
      : Work(nullptr, 1, info),
        seconds_(static_cast<int64_t>(info.multiply_adds / 1e9)),
        harness_(harness),
        outcomes_(outcomes) {}

  void RunBatch(const Batch& batch, Worker& worker) override {
    harness_.seconds += seconds_;
    worker.CountBatch(batch, worker.Now());
    outcomes_.emplace_back();
  }
  void Refuse(const absl::Status& why, Worker& /*worker*/) override { outcomes_.push_back(why); }

 private:
  const int64_t seconds_;
  SessionHarness& harness_;
  std::vector<absl::Status>& outcomes_;
};

class Admission : public ::testing::Test, public SessionHarness {
 protected:
  void Offer(WorkInfo info = {.multiply_adds = 1e9}) {
    info.requester = &requester_;
    worker.Schedule(std::make_unique<TimedWork>(info, *this, outcomes_), false);
  }

  FickleRequester requester_;
  std::vector<absl::Status> outcomes_;
};

TEST_F(Admission, RefusesTooManyFramesAndTooMuchWork) {
  Offer({.frames_per_row = (1 << 24) + 1});
  Offer({.multiply_adds = 2e13});
  EXPECT_FALSE(worker.has_work());
  ASSERT_EQ(outcomes_.size(), 2);
  EXPECT_ERROR(outcomes_[0], kResourceExhausted, "16777217 frames");
  EXPECT_ERROR(outcomes_[1], kResourceExhausted, "multiply-adds");
}

TEST_F(Admission, DropsWorkThatNobodyWants) {
  Offer();
  requester_.wanted = absl::CancelledError("gone");
  worker.RunAll();
  ASSERT_EQ(outcomes_.size(), 1);
  EXPECT_ERROR(outcomes_[0], kCancelled, "gone");
  EXPECT_EQ(seconds, 0);
}

TEST_F(Admission, TakesNoThroughputFromWorkThatWasAbandoned) {
  Offer();
  worker.RunAll();
  // It would have taken a thousand seconds, but its requester leaves at once.
  struct AbandonedWork final : Work {
    explicit AbandonedWork(FickleRequester& requester)
        : Work(nullptr, 1, {.requester = &requester, .multiply_adds = 1e12}),
          requester(requester) {}
    void RunBatch(const Batch& batch, Worker& worker) override {
      requester.wanted = absl::CancelledError("gone");
      worker.CountBatch(batch, worker.Now());
    }
    FickleRequester& requester;
  };
  FickleRequester leaving;
  worker.Schedule(std::make_unique<AbandonedWork>(leaving), false);
  worker.RunAll();

  for (int offer = 0; offer < 10; ++offer) Offer();
  seconds += 2;
  EXPECT_ERROR(worker.CheckNotOverloaded(0), kResourceExhausted, "queued work");
}

TEST_F(Admission, AtThreeTimesItsCapacityStaysBusyAndHoldsTheWaitToTheLimit) {
  ModelCounters counters;
  for (int second = 0; second < 100; ++second) {
    for (int offer = 0; offer < 3; ++offer)
      Offer({.counters = &counters, .rows = 3, .multiply_adds = 1e9});
    worker.RunNext();
  }
  EXPECT_EQ(seconds, 100);
  EXPECT_ERROR(outcomes_.rbegin()[1], kResourceExhausted, "5 seconds of queued work; try again");
  EXPECT_NEAR(static_cast<double>(counters.queue.sum()) / 100, 5e9, 1e9);
  EXPECT_EQ(counters.compute.sum(), 100'000'000'000);
  EXPECT_EQ(counters.batch_rows.count(2), 100);
  worker.RunAll();
  EXPECT_LE(seconds, 106);
  EXPECT_OK(worker.CheckNotOverloaded(0));
}

TEST(Scheduler, StepsThatWaitedForTheirSessionsShareBatches) {
  constexpr int kSessions = 24;
  constexpr int kSteps = 8;
  SessionHarness harness;
  const Tensor x = SessionHarness::Frames(kSteps, 1);
  std::shared_ptr<TestSteps> last;
  for (int step = 0; step < kSteps; ++step) {
    const Tensor frame = Must(CopyOf(x.Slice(1, step, 1)));
    for (int id = 0; id < kSessions; ++id) {
      last = harness.SendNext(std::to_string(id), step == 0 ? SessionHarness::kStart : 0, frame);
    }
  }
  harness.worker.RunAll();
  EXPECT_TRUE(IsClose(last->y(), harness.Whole(x).Slice(0, kSteps - 1, 1)));
  EXPECT_EQ(harness.served->counters->batch_rows.count(), kSteps);
}

// Every thread sends every step of every session, as clients that retry on other connections do.
// Each step must be taken once, and whichever copies are answered must be answered rightly.
TEST(Scheduler, ThreadsThatRaceForTheSameSessionsAdvanceEachExactlyOnce) {
  constexpr int kSessions = 24;
  constexpr int kRounds = 30;
  constexpr int64_t kFrames = 3;
  SessionHarness harness;
  const Tensor x =
      Must(Random({kSessions, kRounds * kFrames, 1, SessionHarness::kInput}, 3, -1, 1));
  std::vector<SessionSummary> sessions;
  std::vector<Tensor> expected;
  for (int index = 0; index < kSessions; ++index) {
    sessions.push_back(harness.Open(""));
    expected.push_back(harness.Whole(x.Slice(0, index, 1)));
  }

  std::atomic<int> answered = 0;
  const auto race = [&](int seed) {
    std::mt19937 random(seed);
    Worker worker(harness.bulk);
    std::vector<int> order(kSessions);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t position = 0; position < kRounds * kFrames; position += kFrames) {
      std::ranges::shuffle(order, random);
      std::vector<SessionSummary> rows;
      const Tensor chunk = Must(Zeros({kSessions, kFrames, 1, SessionHarness::kInput}));
      for (const int index : order) {
        EXPECT_OK(Copy(x.At(index).Slice(0, position, kFrames), chunk.At(std::ssize(rows))));
        rows.emplace_back(sessions[index]).position = position;
      }
      const auto job = std::make_shared<TestSteps>(rows, chunk);
      StepJob::Start(job, harness.storage, worker);
      worker.RunAll();
      for (int row = 0; row < kSessions; ++row) {
        if (job->row(row).status.ok()) {
          ++answered;
          EXPECT_TRUE(IsClose(job->y(row), expected[order[row]].Slice(0, position, kFrames)));
        } else {
          EXPECT_ERROR(job->row(row).status, kOutOfRange, "is at position");
          EXPECT_GT(job->row(row).position, position + kFrames);
        }
      }
    }
  };
  const auto meddle = [&] {
    Worker worker(harness.bulk);
    for (int round = 0; round < 200; ++round) {
      const auto expect_ok = [](const auto& result) { EXPECT_OK(result); };
      SessionContext context(harness.storage, worker);
      ForkSession(sessions[round % kSessions].name(), "", context, expect_ok);
      OpenSessions(harness.served, std::array<std::string_view, 2>(), {.owning_stream_id = 1},
                   context, expect_ok);
      CloseSessionsOfStream(1, context);
      worker.RunAll();
      EXPECT_GE(harness.table.List(0, "", 0, 1000).sessions.size(), kSessions);
      harness.table.Sweep();
    }
  };
  {
    const std::array<std::jthread, 5> threads = {std::jthread(race, 1), std::jthread(race, 2),
                                                 std::jthread(race, 3), std::jthread(race, 4),
                                                 std::jthread(meddle)};
  }

  EXPECT_GE(answered, kSessions * kRounds);
  EXPECT_EQ(harness.table.session_count(), kSessions + 200);
  for (const SessionSummary& session : harness.table.List(0, "", 0, 1000).sessions) {
    if (std::ranges::count(sessions, session.id, &SessionSummary::id) == 0) continue;
    EXPECT_EQ(session.position, kRounds * kFrames);
  }
}

}  // namespace
}  // namespace gruve
