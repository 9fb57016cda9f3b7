// A thousand sessions on three replicas, through one fault after another. GRUVE_FAULTS sets how
// many, and GRUVE_FAULT_SEED which.

#include <algorithm>
#include <array>
#include <deque>
#include <iostream>
#include <random>

#include "gruve/client_testing/replica.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/store/redis_layout.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_cluster.h"
#include "live_sessions.h"

namespace gruve {
namespace {

constexpr int kSessions = 1000;
constexpr int kReplicas = 3;

// The parameter says whether the store is a cluster.
class FaultTest : public testing::TestWithParam<bool> {
 public:
  void KillReplica() {
    ReplicaProcess& victim = NextVictim();
    victim.Kill();
    // Otherwise it comes back while sessions are still leaving it.
    if (Toss()) live_.AwaitEverySession();
    victim.Start();
  }

  // It wakes with old copies, and with old requests in its sockets.
  void PauseReplica() {
    ServerProcess& victim = NextVictim().server();
    victim.Pause();
    live_.AwaitEverySession();
    victim.Resume();
  }

  void RestartInTurn() {
    for (ReplicaProcess& replica : replicas_) {
      replica.Stop();
      replica.Start();
      live_.AwaitEverySession();
    }
  }

  // First steps are taken whose answers are lost. Then the replica may stay out of reach, alive.
  void CutConnections() {
    Relay& relay = NextVictim().relay();
    relay.SetMode(Relay::Mode::kLoseAnswers);
    live_.AwaitTicks(2);
    relay.Cut(Toss() ? Relay::Mode::kRefuse : Relay::Mode::kPass);
    live_.AwaitEverySession();
    relay.SetMode(Relay::Mode::kPass);
  }

  // Every other time a replica is lost meanwhile, with all that it could not save.
  void RestartRedis() {
    ReplicaProcess* victim = ++redis_restarts_ % 2 == 1 ? &NextVictim() : nullptr;
    redis_->Kill();
    live_.AwaitTicks(3);
    if (victim != nullptr) victim->Kill();
    live_.AwaitTicks(2);
    redis_->Start();
    if (victim != nullptr) victim->Start();
  }

  // Every other time a replica is lost meanwhile, whose sessions must be read from the moving slot.
  void Reshard() {
    const bool loses_replica = Toss();
    for (int slots = 0; slots < 3; ++slots) {
      ReplicaProcess* victim = slots == 0 && loses_replica ? &NextVictim() : nullptr;
      if (victim != nullptr) victim->Kill();
      cluster_->MoveSlot(AnySlot());
      if (victim != nullptr) victim->Start();
    }
  }

  // Every other time a replica is lost too, with all that it could not save.
  void FailOverRedis() {
    ReplicaProcess* victim = ++redis_restarts_ % 2 == 1 ? &NextVictim() : nullptr;
    if (victim != nullptr) victim->Kill();
    cluster_->FailOver(AnySlot());
    if (victim != nullptr) victim->Start();
  }

 protected:
  bool Toss() { return random_() % 2 == 0; }
  int AnySlot() {
    const std::vector<RedisPartition> partitions = RedisPartitions(/*is_cluster=*/true);
    return partitions[random_() % partitions.size()].slot;
  }

  // Sessions move back only slowly, so some replicas are idle. This is one that is not.
  ReplicaProcess& NextVictim() {
    std::array<int64_t, kReplicas> traffic{};
    for (int i = 0; i < kReplicas; ++i) traffic[i] -= replicas_[i].relay().request_bytes();
    live_.AwaitEverySession();
    for (int i = 0; i < kReplicas; ++i) traffic[i] += replicas_[i].relay().request_bytes();
    size_t victim = random_() % kReplicas;
    while (traffic[victim] < std::ranges::max(traffic) / 2) victim = (victim + 1) % kReplicas;
    return replicas_[victim];
  }

  std::string StartReplicas() {
    const std::string url =
        GetParam() ? cluster_.emplace(/*has_replicas=*/true).url() : redis_.emplace().url();
    std::string addresses;
    for (int i = 0; i < kReplicas; ++i) {
      const std::vector<std::string> flags = {
          "--threads", "2", "--state", url, "--checkpoint-interval", "0.3"};
      addresses += (i > 0 ? "," : "") + replicas_.emplace_back(file_, flags).address();
    }
    return addresses;
  }

  void ExpectUnbrokenOutputs() {
    const ServerProcess calm(file_);
    const int64_t frames = live_.ExpectOutputsOf(model_, Client(calm.address()));
    std::cout << frames << " frames each got one output, and the right one\n";
  }

  void ExpectAllToBeInTheStore() {
    const auto lost = std::ranges::count(live_.histories(), true, &LiveSessions::History::is_lost);
    std::cout << lost << " sessions were told that the store had lost their steps\n";
    const absl::Status saved = Client::CheckpointSessions(live_.sessions());
    ASSERT_TRUE(saved.ok() || (lost > 0 && absl::IsDataLoss(saved))) << saved;
    for (ReplicaProcess& replica : replicas_) replica.Kill();
    if (redis_) redis_->Start();
    replicas_[0].Start();
    const Client fresh(replicas_[0].address());
    for (size_t i = 0; i < kSessions; i += 10) {
      if (live_.histories()[i].is_lost) continue;
      const Session stored = Must(fresh.AttachSession("gru", live_.sessions()[i].id()));
      const Tensor y = live_.histories()[i].Outputs();
      ASSERT_EQ(stored.position(), y.size(0));
      ASSERT_TRUE(IsClose(Named(Must(stored.GetState()), "h0"), y.Slice(0, y.size(0) - 1, 1)));
    }
  }

  const uint32_t seed_ = NumberFrom("GRUVE_FAULT_SEED", 1);
  std::mt19937 random_{seed_};
  int redis_restarts_ = 0;

  const SmallGru model_;
  const TempDir folder_;
  const std::filesystem::path file_ = model_.SaveIn(folder_);
  std::optional<RedisProcess> redis_;
  std::optional<RedisCluster> cluster_;
  std::deque<ReplicaProcess> replicas_;
  // The buffer holds about a dozen steps, so that it sometimes fills.
  const Client client_{StartReplicas(),
                       {.resume_timeout = std::chrono::minutes(1),
                        .failover_timeout = std::chrono::milliseconds(900),
                        .replay_bytes = 1024}};
  LiveSessions live_{client_, {.sessions = kSessions, .seed = seed_, .tolerates_loss = GetParam()}};
};

struct Fault {
  const char* name;
  void (FaultTest::*inflict)();
  int count = 0;
  ClientCounters repairs;
};

TEST_P(FaultTest, EveryFrameGetsExactlyOneRightOutput) {
  std::vector<Fault> faults = {{"kill -9", &FaultTest::KillReplica},
                               {"pause", &FaultTest::PauseReplica},
                               {"rolling restart", &FaultTest::RestartInTurn},
                               {"cut connections", &FaultTest::CutConnections}};
  if (GetParam()) {
    faults.push_back({"resharding", &FaultTest::Reshard});
    faults.push_back({"failover of Redis", &FaultTest::FailOverRedis});
  } else {
    faults.push_back({"restart of Redis", &FaultTest::RestartRedis});
  }
  live_.AwaitEverySession();
  const int count = NumberFrom("GRUVE_FAULTS", static_cast<int>(faults.size()));
  for (int turn = 0; turn < count; ++turn) {
    if (turn % faults.size() == 0) std::shuffle(faults.begin(), faults.end(), random_);
    Fault& fault = faults[turn % faults.size()];
    const ClientCounters before = client_.counters();
    live_.AwaitTicks(static_cast<int>(random_() % 4));
    (this->*fault.inflict)();
    live_.AwaitEverySession();
    ASSERT_OK(live_.status()) << "at fault " << turn + 1 << ", " << fault.name;
    ++fault.count;
    fault.repairs.failovers += client_.counters().failovers - before.failovers;
    fault.repairs.replayed_steps += client_.counters().replayed_steps - before.replayed_steps;
  }
  live_.Stop();
  ASSERT_OK(live_.status());
  for (const Fault& fault : faults) {
    std::cout << fault.count << " x " << fault.name << ": " << fault.repairs.failovers
              << " takeovers, " << fault.repairs.replayed_steps << " replayed steps\n";
    // Faults that hit no session, or only saved frames, would prove nothing.
    if (fault.inflict == &FaultTest::PauseReplica) {
      EXPECT_GE(fault.repairs.failovers, 100 * fault.count);
    } else if (fault.inflict == &FaultTest::RestartRedis) {
      EXPECT_GE(fault.repairs.replayed_steps, 50 * fault.count);
    }
  }
  ExpectUnbrokenOutputs();
  ExpectAllToBeInTheStore();
}

INSTANTIATE_TEST_SUITE_P(Store, FaultTest, testing::Bool(),
                         [](const auto& test) { return test.param ? "cluster" : "redis"; });

}  // namespace
}  // namespace gruve
