// One owner, or one flood, must not take everything.

#include <future>

#include "gmock/gmock.h"
#include "gruve/serving/process_limits.h"
#include "gruve/serving/worker_thread.h"
#include "gruve/testing/paths.h"
#include "harness.h"

namespace gruve {
namespace {

using ::testing::ElementsAre;
using Milliseconds = std::chrono::milliseconds;

struct PatientRequester final : Requester {};

// Reports whether it ran or was refused.
class ReportingWork final : public Work {
 public:
  using Report = std::function<void(const absl::Status&)>;

  ReportingWork(const void* key, int64_t weight, WorkInfo info, Report report)
      : Work(key, weight, WithRequester(info)), report_(std::move(report)) {}

  void RunBatch(const Batch& batch, Worker& /*worker*/) override {
    for (const auto& work : batch) static_cast<ReportingWork&>(*work).report_(absl::OkStatus());
  }
  void Refuse(const absl::Status& why, Worker& /*worker*/) override { report_(why); }

 private:
  static WorkInfo WithRequester(WorkInfo info) {
    static const PatientRequester kRequester;
    info.requester = &kRequester;
    return info;
  }

  const Report report_;
};

class Fairness : public ::testing::Test, public SessionHarness {
 protected:
  // The work fills a batch unless `weight` says otherwise, and then takes a second.
  void Offer(const std::string& name, WorkInfo info, int64_t weight = WorkQueue::kFullBatchRows) {
    info.multiply_adds = 1e9;
    const auto report = [this, name, weight](const absl::Status& status) {
      (status.ok() ? ran_ : refused_).push_back(name);
      if (status.ok() && weight == WorkQueue::kFullBatchRows) ++seconds;
    };
    worker.Schedule(std::make_unique<ReportingWork>(this, weight, info, report), false);
  }

  // Long work runs until `gate` opens.
  static std::future<absl::Status> OfferLong(BulkPool& pool, const WorkInfo& info,
                                             const std::shared_future<void>& gate) {
    const auto result = std::make_shared<std::promise<absl::Status>>();
    const auto report = [result, gate](const absl::Status& status) {
      result->set_value(status);
      if (status.ok()) gate.wait();
    };
    Worker(pool).Schedule(std::make_unique<ReportingWork>(nullptr, 1, info, report), true);
    return result->get_future();
  }

  std::vector<std::string> ran_;
  std::vector<std::string> refused_;
};

TEST_F(Fairness, OwnersTakeTurnsAndShareBatches) {
  for (const char* name : {"a1", "a2", "a3"}) Offer(name, {.owner = 1}, 100);
  for (const char* name : {"b1", "b2", "b3"}) Offer(name, {.owner = 2}, 100);
  worker.RunNext();
  EXPECT_THAT(ran_, ElementsAre("a1", "b1", "a2"));
  worker.RunNext();
  EXPECT_THAT(ran_, ElementsAre("a1", "b1", "a2", "b2", "a3", "b3"));
}

TEST_F(Fairness, AnOwnerWhoComesDuringATurnHasTheNext) {
  for (const char* name : {"a1", "a2", "a3"}) Offer(name, {.owner = 1});
  worker.RunNext();
  for (const char* name : {"b1", "b2"}) Offer(name, {.owner = 2});
  worker.RunAll();
  EXPECT_THAT(ran_, ElementsAre("a1", "b1", "a2", "b2", "a3"));
}

TEST_F(Fairness, PollingGoesOnOnlyForTheRequestsOfTheOwnerWhoWaits) {
  const TimePoint start = clock();
  Offer("first", {.owner = 1});
  PollDeadline deadline(/*last_batch=*/Milliseconds(10), worker, start);
  worker.NoteRequestOf(1);
  EXPECT_FALSE(deadline.HasPassed(start + Milliseconds(9)));
  worker.NoteRequestOf(2);
  EXPECT_FALSE(deadline.HasPassed(start + Milliseconds(18)));
  EXPECT_TRUE(deadline.HasPassed(start + Milliseconds(19)));
}

TEST_F(Fairness, TheWorkOfAFurtherOwnerCutsPollingShort) {
  const TimePoint start = clock();
  Offer("first", {.owner = 1});
  PollDeadline deadline(/*last_batch=*/Milliseconds(10), worker, start);
  Offer("second", {.owner = 2});
  EXPECT_FALSE(deadline.HasPassed(start));
  worker.NoteRequestOf(1);
  EXPECT_TRUE(deadline.HasPassed(start + PollDeadline::kMinInterval));
}

TEST_F(Fairness, ALoneStepSharesItsBatchOnlyWithSmallWork) {
  Offer("lone", {.owner = 1}, 1);
  Offer("small", {.owner = 2}, 30);
  Offer("large", {.owner = 3}, 100);
  worker.RunNext();
  EXPECT_THAT(ran_, ElementsAre("lone", "small"));
}

TEST_F(Fairness, WorkOfOverHalfABatchRunsAlone) {
  for (const int64_t weight : {1, 129, 1, 128}) Offer(std::to_string(weight), {.owner = 1}, weight);
  for (const size_t ran : {1, 2, 4}) {
    worker.RunNext();
    EXPECT_EQ(ran_.size(), ran);
  }
}

TEST_F(Fairness, NoTaskWaitsBehindTheIntakeOfAFlood) {
  const auto task = [this](const char* name) {
    return [this, name](Worker& /*worker*/) { ran_.emplace_back(name); };
  };
  for (int stream = 0; stream < 50; ++stream) worker.ScheduleIntake(task("flood"), /*owner=*/1);
  worker.Schedule(task("same owner"), /*is_long=*/false, /*owner=*/1);
  worker.ScheduleIntake(task("other owner"), /*owner=*/2);
  for (int turn = 0; turn < 3; ++turn) worker.RunNext();
  EXPECT_THAT(ran_, ElementsAre("flood", "other owner", "same owner"));
}

TEST_F(Fairness, AFloodRefusesNeitherAnotherOwnerNorAStreamThatWasLive) {
  const TimePoint early = clock();
  ++seconds;
  for (int round = 0; round < 60; ++round) {
    for (int offer = 0; offer < 10; ++offer) Offer("flood", {.owner = 1, .live_since = clock()});
    const int64_t offered_at = seconds;
    Offer("live", {.owner = 1, .live_since = early});
    Offer("other", {.owner = 2});
    while (std::ranges::count(ran_, "live") + std::ranges::count(ran_, "other") < 2 * (round + 1)) {
      ASSERT_TRUE(worker.has_work());
      worker.RunNext();
    }
    EXPECT_LE(seconds - offered_at, 4);
    worker.RunNext();
  }
  EXPECT_GT(refused_.size(), 400);
  EXPECT_THAT(refused_, ::testing::Each("flood"));
  EXPECT_GT(std::ranges::count(ran_, "flood"), 50);
}

TEST_F(Fairness, LongWorkDelaysNoFarSmallerRequestAndWaitsNoLongerThanTheLimit) {
  std::promise<void> open;
  const std::shared_future<void> gate = open.get_future();
  for (int thread = 0; thread < 2; ++thread) {
    EXPECT_OK(OfferLong(bulk, {.multiply_adds = 1e12}, gate).get());
  }
  std::future<absl::Status> third = OfferLong(bulk, {.multiply_adds = 1e12}, gate);
  EXPECT_OK(OfferLong(bulk, {.multiply_adds = 4e8}, gate).get());
  seconds += 4;
  EXPECT_EQ(third.wait_for(Milliseconds(150)), std::future_status::timeout);
  seconds += 2;
  EXPECT_ERROR(third.get(), kResourceExhausted, "5 seconds of queued work");
  open.set_value();
}

TEST_F(Fairness, LongWorkWaitsForWorkingMemory) {
  BulkPool pool(2, {.max_working_bytes = 1000}, clock);
  std::promise<void> open;
  const std::shared_future<void> gate = open.get_future();
  EXPECT_ERROR(OfferLong(pool, {.working_bytes = 1001}, gate).get(), kResourceExhausted,
               "--max-working-mib");
  EXPECT_OK(OfferLong(pool, {.multiply_adds = 1, .working_bytes = 600}, gate).get());
  std::future<absl::Status> second =
      OfferLong(pool, {.multiply_adds = 1, .working_bytes = 600}, gate);
  EXPECT_EQ(second.wait_for(Milliseconds(150)), std::future_status::timeout);
  open.set_value();
  EXPECT_OK(second.get());
}

int OpenUntilRefused(SessionHarness& harness, Owner owner, const char* limit) {
  harness.owner = owner;
  for (int opened = 0;; ++opened) {
    const auto result = harness.TryOpen({absl::StrCat(opened)});
    if (result.ok()) continue;
    EXPECT_ERROR(result, kResourceExhausted, limit);
    return opened;
  }
}

TEST(Shares, EachOwnerLeavesRoomForTheNext) {
  for (const SessionLimits& limits :
       {SessionLimits{.max_sessions = 64},
        SessionLimits{.max_state_bytes = 64 * SessionHarness::kStateBytes}}) {
    SessionHarness harness(limits);
    harness.table.set_has_several_owners(true);
    EXPECT_EQ(OpenUntilRefused(harness, 1, "its share"), 48);
    EXPECT_EQ(OpenUntilRefused(harness, 2, "its share"), 12);
    EXPECT_EQ(harness.table.List(std::nullopt, "", 0, 100).sessions.size(), 60);
    // Expiry gives the shares back.
    harness.seconds += 1'000'000;
    harness.table.Sweep();
    EXPECT_EQ(OpenUntilRefused(harness, 2, "its share"), 48);
  }
}

TEST(Shares, TheOnlyOwnerMayTakeEverything) {
  SessionHarness harness({.max_sessions = 64});
  EXPECT_EQ(OpenUntilRefused(harness, 1, "limit of 64 sessions"), 64);
}

TEST(ProcessLimits, AreTheLeastOfNestedCgroups) {
  const TempDir root;
  const auto write = [&root](const std::string& name, const char* text) {
    std::filesystem::create_directories((root.path() / name).parent_path());
    root.Write(name, text);
  };
  write("proc/self/cgroup", "0::/pods/one/container\n");
  write("sys/fs/cgroup/pods/memory.max", "300000000\n");
  write("sys/fs/cgroup/pods/one/memory.max", "200000000\n");
  write("sys/fs/cgroup/pods/one/cpu.max", "50000 100000\n");
  write("sys/fs/cgroup/pods/one/container/memory.max", "max\n");
  write("sys/fs/cgroup/pods/other/memory.max", "1000\n");
  EXPECT_EQ(ReadProcessLimits(root.path()).memory_bytes, 200'000'000);
  EXPECT_EQ(ReadProcessLimits(root.path()).cores, 1);

  // In version 1, a container sees the host's path, but its own cgroup at the root.
  write("proc/self/cgroup", "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "100000000\n");
  EXPECT_EQ(ReadProcessLimits(root.path()).memory_bytes, 100'000'000);
}

}  // namespace
}  // namespace gruve
