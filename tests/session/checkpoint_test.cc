// One server at a time, and a store that fails.

#include "replica.h"

namespace gruve {
namespace {

class Checkpoints : public ::testing::Test {
 protected:
  CommonStore store_;
};

TEST_F(Checkpoints, ASuccessorGoesOnFromTheDurablePositionAndRepeatsItsLastStep) {
  // One frame's outputs are the state, two are kept as they are, and nine are computed again.
  for (const int64_t frames : {1, 2, 9}) {
    Replica first(store_);
    const SessionSummary session = first.Open("");
    ASSERT_TRUE(first.Continues(session, 0, 3));
    ASSERT_TRUE(first.Continues(session, 3, frames));
    EXPECT_EQ(Must(first.Look(session.id)).durable_position, 0);
    ASSERT_OK(first.persister.Checkpoint());
    const int64_t durable = 3 + frames;
    EXPECT_EQ(first.Step(session, durable, first.Part(durable, 2))->row().durable_position,
              durable);

    Replica second(store_);
    const auto ahead = second.Step(session, durable + 2, second.Part(durable + 2, 1));
    EXPECT_ERROR(ahead->row().status, kOutOfRange, "is at position");
    EXPECT_EQ(ahead->row().position, durable);
    EXPECT_ERROR(second.Step(session, 3, second.Part(4, frames))->row().status, kOutOfRange,
                 "other");
    EXPECT_TRUE(second.Continues(session, 3, frames));
    EXPECT_TRUE(second.Continues(session, durable, 5));
  }
}

TEST_F(Checkpoints, LargeRecordsAreLoadedAFewAtATimeAndSmallOnesTogether) {
  std::vector<size_t> batches;
  store_.on_batch = [&](auto operations) { batches.push_back(operations.size()); };
  Replica replica(store_);
  const auto load = [&](int count, size_t bytes) {
    const auto key = [&](int index) { return absl::StrCat(bytes, ":", index); };
    for (int index = 0; index < count; ++index) {
      store_.Apply({.key = key(index),
                    .epoch = 1,
                    .lifetime = std::chrono::hours(1),
                    .record = std::string(bytes, 'x')});
    }
    int loaded = 0;
    {
      SessionContext context(replica.storage, replica.worker);
      for (int index = 0; index < count; ++index) {
        context.AddStoreRequest(
            {.kind = StoreOperation::Kind::kTakeOver, .key = key(index), .epoch = 2},
            [&](const absl::Status&, StoreOperation& taken, SessionContext&) {
              EXPECT_EQ(taken.record.size(), bytes);
              ++loaded;
            });
      }
    }
    replica.RunUntil([&] { return loaded == count; });
    return std::exchange(batches, {});
  };
  EXPECT_EQ(load(9, 4 << 20), (std::vector<size_t>{1, 4, 4}));
  // Names that the store lacks say nothing of sizes.
  for (int look = 0; look < 10; ++look) EXPECT_FALSE(replica.Look("absent").ok());
  batches.clear();
  EXPECT_EQ(load(5, (4 << 20) + 1), (std::vector<size_t>{4, 1}));
  EXPECT_EQ(load(100, 700), (std::vector<size_t>{4, 64, 32}));
}

TEST_F(Checkpoints, ManyLargeSessionsAreWrittenAFewAtATime) {
  size_t most_bytes = 0;
  store_.on_batch = [&](auto operations) {
    size_t bytes = 0;
    for (const StoreOperation& operation : operations) bytes += operation.record.size();
    most_bytes = std::max(most_bytes, bytes);
  };
  const OpenOptions large = {.state = {{"gru_0", Must(Random({1, 90'000, 6}, 1))}}};
  Replica first(store_);
  const std::vector sessions = Must(first.TryOpen(std::vector<std::string_view>(12), large));
  EXPECT_GT(most_bytes, 2 << 20);
  EXPECT_LT(most_bytes, 20 << 20);
  EXPECT_EQ(Must(Replica(store_).Look(sessions.back().id)).state_bytes,
            90'000 * Replica::kStateBytes);
}

TEST_F(Checkpoints, AllButStepsAreDurableBeforeTheirAnswers) {
  Replica first(store_);
  const SessionSummary source = first.Open("source");
  const SessionSummary batch = first.Open("batch", {.state = {{"gru_0", Must(Zeros({1, 3, 6}))}}});
  ASSERT_OK(first.TryOpen({"reset", "closed"}));
  ASSERT_TRUE(first.Continues(source, 0, 4));
  const SessionSummary fork = Must(first.Fork("source", "fork"));
  const SessionSummary reset = Must(first.Reset("reset"));
  ASSERT_OK(first.Close("closed"));
  EXPECT_EQ(Must(first.Save("source")).durable_position, 4);

  Replica second(store_);
  EXPECT_TRUE(second.Continues(source, 4, 2));
  EXPECT_TRUE(second.Continues(fork, 4, 2));
  EXPECT_TRUE(second.Continues(reset, 0, 2));
  const Tensor three = Must(Random({1, 2, 3, Replica::kInput}, 4));
  EXPECT_TRUE(IsClose(second.Step(batch, 0, three)->y(), second.Whole(three)));
  EXPECT_ERROR(second.Close("closed"), kFailedPrecondition, "was closed");
  EXPECT_ERROR(second.Look("never"), kNotFound, "no record");
}

TEST_F(Checkpoints, WithTheStoreDownStepsGoOnAndNothingBecomesDurable) {
  Replica replica(store_);
  const SessionSummary session = replica.Open("a");
  replica.fault = Fault::kDown;
  ASSERT_TRUE(replica.Continues(session, 0, 4));
  EXPECT_ERROR(replica.persister.Checkpoint(), kUnavailable, "1 sessions are not saved");
  EXPECT_ERROR(replica.Save("a"), kUnavailable, "it is down");
  EXPECT_ERROR(replica.Reset("a"), kUnavailable, "");
  EXPECT_ERROR(replica.Close("a"), kUnavailable, "");
  EXPECT_ERROR(replica.TryOpen({"b"}), kUnavailable, "");
  EXPECT_ERROR(replica.Look("elsewhere"), kUnavailable, "");
  EXPECT_ERROR(replica.List(), kUnavailable, "");
  EXPECT_ERROR(replica.Step(session, 9, replica.Part(9, 1))->row().status, kUnavailable, "");
  replica.seconds = 30;
  EXPECT_TRUE(replica.Continues(session, 4, 4));
  EXPECT_EQ(Must(replica.Look("a")).durable_position, 0);
  StoreCounters counters = replica.persister.counters();
  EXPECT_FALSE(counters.up);
  EXPECT_GT(counters.failures, 0);
  EXPECT_EQ(counters.unsaved_sessions, 1);
  EXPECT_EQ(counters.durable_lag_seconds, 30);

  replica.Heal();
  counters = replica.persister.counters();
  EXPECT_TRUE(counters.up);
  EXPECT_EQ(counters.durable_lag_seconds, 0);
  EXPECT_EQ(counters.checkpoint_lag_seconds, 31);
  EXPECT_EQ(Must(replica.Look("a")).durable_position, 8);
  EXPECT_EQ(replica.table.session_count(), 1);
}

TEST_F(Checkpoints, AStoreThatHangsKeepsOnlySoManyRowsWaiting) {
  Replica replica(store_, /*durable_steps=*/true);
  std::vector<SessionSummary> sessions(3 * Replica::kMaxWaiting);
  for (SessionSummary& session : sessions) session = replica.Open("");
  std::unique_lock hang(store_.mutex);
  std::vector<std::shared_ptr<TestSteps>> jobs;
  for (const SessionSummary& session : sessions) {
    jobs.push_back(std::make_shared<TestSteps>(std::vector{session}, replica.Part(0, 1)));
    StepJob::Start(jobs.back(), replica.storage, replica.worker);
    replica.worker.RunAll();
  }
  replica.RunUntil([&] { return std::ranges::any_of(jobs, &TestSteps::is_finished); });
  const auto refused = std::ranges::find_if(jobs, &TestSteps::is_finished) - jobs.begin();
  EXPECT_ERROR(jobs[refused]->row().status, kUnavailable, "the state store is behind");
  hang.unlock();
  replica.RunUntil([&] { return std::ranges::all_of(jobs, &TestSteps::is_finished); });
  EXPECT_OK(jobs.front()->row().status);
  EXPECT_TRUE(replica.Continues(sessions[refused], 0, 3));
}

TEST_F(Checkpoints, ADurableStepThatFailsLeavesTheStateAsItWas) {
  for (const Fault fault : {Fault::kDown, Fault::kLosesAnswers}) {
    Replica replica(store_, /*durable_steps=*/true);
    const SessionSummary session = replica.Open("");
    EXPECT_EQ(replica.Step(session, 0, replica.Part(0, 2))->row().durable_position, 2);
    EXPECT_EQ(replica.persister.counters().unsaved_sessions, 0);
    replica.fault = fault;
    const auto failed = replica.Step(session, 2, Replica::Frames(3, 9));
    EXPECT_ERROR(failed->row().status, kUnavailable, "state store");
    EXPECT_EQ(failed->row().position, 2);
    EXPECT_TRUE(IsClose(failed->y(), Must(Zeros({3, 1, Replica::kHidden})), 0));
    replica.Heal();
    EXPECT_TRUE(Replica(store_).Continues(session, 0, 2));
    EXPECT_TRUE(replica.Continues(session, 2, 4));
    EXPECT_TRUE(Replica(store_).Continues(session, 6, 4));
  }
}

TEST_F(Checkpoints, AChangeWhoseAnswerIsLostIsTakenBack) {
  using Change = std::function<absl::Status(Replica&)>;
  for (const Change& change : {Change([](Replica& on) { return on.Reset("a").status(); }),
                               Change([](Replica& on) { return on.Close("a").status(); }),
                               Change([](Replica& on) { return on.TryOpen({"b"}).status(); })}) {
    Replica replica(store_);
    const SessionSummary session = replica.Open("a");
    ASSERT_TRUE(replica.Continues(session, 0, 4));
    replica.fault = Fault::kLosesAnswers;
    EXPECT_ERROR(change(replica), kUnavailable, "");
    replica.Heal();
    EXPECT_ERROR(replica.Look("b"), kNotFound, "");
    Replica other(store_);
    EXPECT_TRUE(other.Continues(session, 4, 4));
    ASSERT_OK(other.Close("a"));
  }
}

TEST_F(Checkpoints, ACloseThatAnotherServerHasSeenIsNotTakenBack) {
  Replica first(store_);
  first.Open("a");
  first.fault = Fault::kLosesAnswers;
  EXPECT_ERROR(first.Close("a"), kUnavailable, "");
  EXPECT_ERROR(Replica(store_).Close("a"), kFailedPrecondition, "was closed");
  first.Heal();
  EXPECT_ERROR(first.Look("a"), kFailedPrecondition, "was closed");
}

TEST_F(Checkpoints, StepsAreDurableOnceTheDrainHasBegun) {
  Replica replica(store_);
  const SessionSummary idle = replica.Open("idle");
  const SessionSummary busy = replica.Open("busy");
  ASSERT_TRUE(replica.Continues(idle, 0, 4));
  replica.persister.BeginDrain();
  ASSERT_TRUE(replica.Continues(busy, 0, 4));
  Replica next(store_);
  EXPECT_TRUE(next.Continues(idle, 4, 1));
  EXPECT_TRUE(next.Continues(busy, 4, 1));
}

TEST_F(Checkpoints, ADamagedRecordIsRefusedByNameAndCanBeClosed) {
  const SessionSummary sound = Replica(store_).Open("sound");
  Replica(store_).Open("damaged");
  StoreOperation record = store_.Apply({StoreOperation::Kind::kTakeOver, "0:gru:damaged", 1});
  record.record[20] ^= 1;
  store_.Apply({.key = record.key,
                .epoch = record.epoch,
                .serial = 1,
                .lifetime = record.lifetime,
                .record = record.record});

  Replica other_weights(store_);
  other_weights.served = Replica::MakeModel("gru", /*variant=*/1);
  EXPECT_ERROR(other_weights.Look("sound"), kFailedPrecondition,
               R"(session "sound" of model "gru": its record is of other weights)");
  Replica replica(store_);
  EXPECT_ERROR(replica.Look("damaged"), kDataLoss,
               R"(session "damaged" of model "gru": its record)");
  EXPECT_EQ(replica.persister.counters().refused_records, 1);
  EXPECT_TRUE(replica.Continues(sound, 0, 2));
  EXPECT_OK(replica.Close("damaged"));
  EXPECT_OK(replica.TryOpen({"damaged"}));
}

TEST_F(Checkpoints, ARecordThatTheStoreHasLostIsWrittenAgain) {
  Replica replica(store_);
  const SessionSummary session = replica.Open("a");
  store_.seconds = 1'000'000;
  ASSERT_EQ(store_.Count(), 0);
  ASSERT_TRUE(replica.Continues(session, 0, 4));
  ASSERT_OK(replica.persister.Checkpoint());
  EXPECT_TRUE(Replica(store_).Continues(session, 4, 1));
}

TEST_F(Checkpoints, SessionsTiedToAStreamAreNotStoredAndHideNoneThatIs) {
  Replica(store_).Open("stored");
  Replica replica(store_);
  EXPECT_ERROR(replica.TryOpen({"new", "stored"}, {.owning_stream_id = 7}), kAlreadyExists,
               "\"stored\"");
  EXPECT_FALSE(replica.Open("tied", {.owning_stream_id = 7}).durable_position);
  EXPECT_ERROR(replica.Save("tied"), kFailedPrecondition, "closes with its stream");
  EXPECT_EQ(store_.Count(), 1);
  EXPECT_EQ(Must(replica.List()).sessions.size(), 2);
  replica.CloseStream(7);
  EXPECT_ERROR(replica.Look("tied"), kFailedPrecondition, "was closed");
}

}  // namespace
}  // namespace gruve
