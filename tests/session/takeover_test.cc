// Two servers that both run, and pass sessions between them.

#include <random>

#include "replica.h"

namespace gruve {
namespace {

class Takeovers : public ::testing::Test {
 protected:
  // Leaves `old_` with a stale copy at position 4, and the record at 8.
  Takeovers() {
    EXPECT_TRUE(old_.Continues(session_, 0, 4));
    EXPECT_OK(old_.persister.Checkpoint());
    EXPECT_TRUE(new_.Continues(session_, 4, 4));
    EXPECT_OK(new_.persister.Checkpoint());
  }

  CommonStore store_;
  Replica old_{store_};
  Replica new_{store_};
  const SessionSummary session_ = old_.Open("a");
};

TEST_F(Takeovers, AStaleCopyLooksInTheStoreBeforeItRefuses) {
  EXPECT_TRUE(old_.Continues(session_, 8, 2));
  const SessionSummary reset = Must(new_.Reset("a"));
  EXPECT_TRUE(old_.Continues(reset, 0, 2));
}

TEST_F(Takeovers, AStaleCopyAnswersNoCallThatNamesNoPosition) {
  EXPECT_EQ(Must(old_.Look("a")).position, 8);
  ASSERT_TRUE(old_.Continues(session_, 8, 1));
  ASSERT_OK(old_.Save("a"));
  EXPECT_EQ(Must(new_.Save("a")).durable_position, 9);
  ASSERT_TRUE(new_.Continues(session_, 9, 1));
  ASSERT_OK(new_.Save("a"));
  EXPECT_EQ(Must(old_.Fork("a", "b")).position, 10);
  EXPECT_OK(new_.Close("a"));
  EXPECT_OK(old_.TryOpen({"a"}));
  EXPECT_OK(new_.Look("a"));
}

TEST_F(Takeovers, AnOwnerThatWakesWritesNothingAndDropsItsCopy) {
  const auto late = old_.Step(session_, 4, Replica::Frames(1, 9));
  EXPECT_EQ(late->row().durable_position, 4);
  old_.persister.BeginDrain();
  EXPECT_EQ(old_.persister.counters().fenced_writes, 1);
  EXPECT_EQ(old_.table.session_count(), 0);
  EXPECT_TRUE(Replica(store_).Continues(session_, 8, 2));
}

TEST_F(Takeovers, ACopyThatHasBeenIdleIsCheckedEvenIfItAgrees) {
  old_.seconds = 3;
  EXPECT_TRUE(
      IsClose(old_.StepNext("a", Replica::kNext, old_.Part(8, 1))->y(), old_.y.Slice(0, 8, 1)));
}

TEST_F(Takeovers, AnOldOwnersExpiryLeavesTheRecordAlone) {
  old_.seconds = 601;
  old_.table.Sweep();
  EXPECT_EQ(old_.table.session_count(), 0);
  EXPECT_TRUE(old_.Continues(session_, 8, 2));
}

TEST_F(Takeovers, TheOwnersExpiryRemovesTheRecord) {
  new_.seconds = 601;
  new_.table.Sweep();
  EXPECT_ERROR(new_.Look("a"), kFailedPrecondition, "has expired");
  EXPECT_ERROR(old_.Look("a"), kFailedPrecondition, "has expired");
  EXPECT_EQ(store_.Count(), 0);
}

TEST_F(Takeovers, OpensAllOrNoneAcrossServers) {
  Replica third(store_);
  EXPECT_ERROR(third.TryOpen({"b", "a", "c"}), kAlreadyExists, "\"a\"");
  EXPECT_ERROR(third.Look("b"), kNotFound, "unknown");
  EXPECT_EQ(store_.Count(), 1);
}

TEST(DurableSteps, ASequenceMayGoToAnyServerAtEachStep) {
  CommonStore store;
  std::array<Replica, 2> replicas = {Replica(store, true), Replica(store, true)};
  for (const int length : {3, 6, 1, 4}) {
    for (int frame = 0; frame < length; ++frame) {
      Replica& replica = replicas[(frame + length) % 2];
      // The first is left open, and so is started again.
      const int marks = (frame == 0 ? Replica::kStart : 0) |
                        (frame == length - 1 && length != 3 ? Replica::kEnd : 0);
      const auto job = replica.StepNext("s", marks, replica.Part(frame, 1));
      ASSERT_OK(job->row().status);
      EXPECT_TRUE(IsClose(job->y(), replica.y.Slice(0, frame, 1)));
    }
  }
  EXPECT_EQ(store.Count(), 0);
}

// Each client replays as the protocol says, while checkpoints, parking and faults race with it.
TEST(Replay, EveryFrameGetsItsOutputWhereverItIsSent) {
  constexpr int kClients = 3;
  CommonStore store;
  std::array<Replica, 2> replicas = {Replica(store, false, {.max_sessions = 2}), Replica(store)};
  std::vector<SessionSummary> sessions;
  while (sessions.size() < kClients) {
    sessions.push_back(replicas[0].Open("", {.idle_timeout = std::chrono::years(10)}));
  }
  std::atomic<int> streaming = kClients;

  const auto stream = [&](int client) {
    std::mt19937 random(client);
    SessionSummary session = sessions[client];
    uint64_t durable = 0;
    for (int turn = 0; session.position < 40; turn += random() % 8 == 0) {
      Replica& replica = replicas[turn % 2];
      Worker worker(replica.bulk);
      const auto frame = static_cast<int64_t>(session.position);
      const auto job = std::make_shared<TestSteps>(std::vector{session}, replica.Part(frame, 1));
      StepJob::Start(job, replica.storage, worker);
      worker.RunAll();
      const StepJob::Row& row = job->row();
      if (absl::IsUnavailable(row.status)) continue;
      EXPECT_TRUE(row.status.ok() ? IsClose(job->y(), replica.y.Slice(0, frame, 1))
                                  : IsError(row.status, absl::StatusCode::kOutOfRange, ""));
      durable = std::max(durable, row.durable_position);
      EXPECT_GE(row.position, durable);
      session.position = row.position;
    }
    --streaming;
  };
  std::vector<std::jthread> clients;
  while (clients.size() < kClients) clients.emplace_back(stream, static_cast<int>(clients.size()));
  std::mt19937 random(1);
  for (int round = 0; streaming > 0; ++round) {
    Replica& replica = replicas[random() % 2];
    replica.fault = round < 200 ? static_cast<Fault>(random() % 3) : Fault::kNone;
    replica.persister.Checkpoint().IgnoreError();
    replica.Heal();
    replica.table.Sweep();
  }
}

}  // namespace
}  // namespace gruve
