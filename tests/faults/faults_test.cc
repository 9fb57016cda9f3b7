// A thousand sessions on three replicas, through one fault after another. GRUVE_FAULTS sets how
// many, and GRUVE_FAULT_SEED which.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <deque>
#include <iostream>
#include <random>

#include "gruve/client_testing/replica.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_process.h"
#include "live_sessions.h"

namespace gruve {
namespace {

constexpr int kSessions = 1000;
constexpr int kReplicas = 3;

int NumberFrom(const char* variable, int usual) {
  const char* text = std::getenv(variable);
  return text == nullptr ? usual : std::stoi(text);
}

class FaultTest : public testing::Test {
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
    redis_.Kill();
    live_.AwaitTicks(3);
    if (victim != nullptr) victim->Kill();
    live_.AwaitTicks(2);
    redis_.Start();
    if (victim != nullptr) victim->Start();
  }

 protected:
  bool Toss() { return random_() % 2 == 0; }

  // Sessions stay where they have moved to, so some replicas are idle. This is one that is not.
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
    std::string addresses;
    for (int i = 0; i < kReplicas; ++i) {
      const std::vector<std::string> flags = {
          "--threads", "2", "--state", redis_.url(), "--checkpoint-interval", "0.3"};
      addresses += (i > 0 ? "," : "") + replicas_.emplace_back(file_, flags).address();
    }
    return addresses;
  }

  void ExpectUnbrokenOutputs() {
    const ServerProcess calm(file_);
    const Client unbroken(calm.address());
    int64_t frames = 0;
    for (size_t i = 0; i < kSessions; ++i) {
      const LiveSessions::History& history = live_.histories()[i];
      const Tensor x = history.Inputs();
      const Tensor y = history.Outputs();
      ASSERT_EQ(history.answers, history.steps);
      ASSERT_EQ(live_.sessions()[i].position(), x.size(0));
      ASSERT_TRUE(IsClose(y, model_.Expect(x).y));
      ASSERT_TRUE(IsClose(y, Named(Must(Must(unbroken.OpenSession("gru")).Step({{"x", x}})), "y")));
      frames += x.size(0);
    }
    std::cout << frames << " frames each got one output, and the right one\n";
  }

  void ExpectAllToBeInTheStore() {
    ASSERT_OK(Client::CheckpointSessions(live_.sessions()));
    for (ReplicaProcess& replica : replicas_) replica.Kill();
    redis_.Start();
    replicas_[0].Start();
    const Client fresh(replicas_[0].address());
    for (size_t i = 0; i < kSessions; i += 10) {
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
  RedisProcess redis_;
  std::deque<ReplicaProcess> replicas_;
  // The buffer holds about a dozen steps, so that it sometimes fills.
  const Client client_{StartReplicas(),
                       {.resume_timeout = std::chrono::minutes(1),
                        .failover_timeout = std::chrono::milliseconds(900),
                        .replay_bytes = 1024}};
  LiveSessions live_{client_, kSessions, seed_};
};

struct Fault {
  const char* name;
  void (FaultTest::*inflict)();
  int count = 0;
  ClientCounters repairs;
};

TEST_F(FaultTest, EveryFrameGetsExactlyOneRightOutput) {
  std::array<Fault, 5> faults = {{{"kill -9", &FaultTest::KillReplica},
                                  {"pause", &FaultTest::PauseReplica},
                                  {"rolling restart", &FaultTest::RestartInTurn},
                                  {"cut connections", &FaultTest::CutConnections},
                                  {"restart of Redis", &FaultTest::RestartRedis}}};
  live_.AwaitEverySession();
  const int count = NumberFrom("GRUVE_FAULTS", 5);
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

}  // namespace
}  // namespace gruve
