// The real client and three replicas in one process, on a store that loses, delays and repeats
// calls, while replicas crash and connections break. GRUVE_SIMULATED_FAULTS sets how many faults
// there are. GRUVE_FAULT_SEED decides their sequence, but not how the threads interleave.

#include <deque>
#include <iostream>

#include "gruve/api/native/methods.h"
#include "gruve/client_testing/relay.h"
#include "gruve/testing/checks.h"
#include "gruve/transport/grpc/grpc_server.h"
#include "live_sessions.h"
#include "unreliable_store.h"

namespace gruve {
namespace {

// The server's pauses after a failure pass this many times as fast.
TimePoint FastClock() {
  static const TimePoint kStart = std::chrono::steady_clock::now();
  return kStart + 40 * (std::chrono::steady_clock::now() - kStart);
}

// Destroying it is a crash: nothing more reaches the store.
class InProcessReplica {
 public:
  InProcessReplica(const std::filesystem::path& model, UnreliableStore& store, bool durable_steps)
      : persister_(
            {.checkpoint_interval = std::chrono::milliseconds(8),
             .durable_steps = durable_steps,
             .find_model =
                 [this](const std::string& name, int64_t version, const std::string& fingerprint) {
                   return models_.FindStored(name, version, fingerprint);
                 },
             .max_checkpoint_cores = 100},
            store.Connect(is_cut_), table_) {
    EXPECT_OK(models_.LoadFiles(model));
    ListeningSockets sockets = Must(ListenOn({"127.0.0.1", 0}));
    address_ = absl::StrCat("127.0.0.1:", sockets.port);
    std::vector<Method> methods;
    AddNativeMethods(backend_, methods);
    server_ = Must(GrpcServer::Start(methods, 1, tls_, std::move(sockets), acceptor_, core_));
  }
  ~InProcessReplica() {
    is_cut_ = true;
    server_->Stop();
    persister_.Stop();
  }

  const std::string& address() const { return address_; }

 private:
  std::atomic<bool> is_cut_ = false;
  Repository models_{{}};
  SessionTable table_{{.idle_timeout = std::chrono::hours(1000)}, FastClock};
  SessionPersister persister_;
  const Backend backend_{models_, {&table_, &persister_}};
  BulkPool bulk_{1};
  const TlsWatcher tls_{{}, {}};
  const std::unique_ptr<Authenticator> authenticator_ = Must(Authenticator::Open({}, true));
  ConnectionAcceptor acceptor_{100};
  ServingCore core_{{}, *authenticator_, bulk_};
  std::unique_ptr<GrpcServer> server_;
  std::string address_;
};

class Simulation : public testing::Test {
 protected:
  // One replica stores each step before it answers, so that both paths meet the faults.
  void StartReplica(size_t index) { replicas_[index].emplace(file_, store_, index == 0); }

  std::string StartReplicas() {
    std::string addresses;
    for (size_t index = 0; index < replicas_.size(); ++index) {
      StartReplica(index);
      addresses +=
          (index > 0 ? "," : "") + relays_.emplace_back(replicas_[index]->address()).address();
    }
    return addresses;
  }

  // Returns the name of the fault.
  const char* DisturbReplica(LiveSessions& live) {
    const size_t victim = random_() % replicas_.size();
    Relay& relay = relays_[victim];
    switch (random_() % 3) {
      case 0:
        relay.Cut(Relay::Mode::kRefuse);
        replicas_[victim].reset();
        StartReplica(victim);
        relay.SetTarget(replicas_[victim]->address());
        relay.SetMode(Relay::Mode::kPass);
        return "crash";
      case 1:
        relay.SetMode(Relay::Mode::kLoseAnswers);
        live.AwaitTicks(3);
        relay.Cut();
        return "lost answers";
      default:
        // The replica lives on with copies that become stale, and keeps trying to save them.
        relay.Cut(Relay::Mode::kRefuse);
        live.AwaitTicks(10);
        relay.SetMode(Relay::Mode::kPass);
        return "partition";
    }
  }

  const uint32_t seed_ = NumberFrom("GRUVE_FAULT_SEED", 1);
  std::mt19937 random_{seed_};
  const SmallGru model_;
  const TempDir folder_;
  const std::filesystem::path file_ = model_.SaveIn(folder_);
  UnreliableStore store_{seed_};
  std::array<std::optional<InProcessReplica>, 3> replicas_;
  std::deque<Relay> relays_;
};

TEST_F(Simulation, EveryFrameGetsExactlyOneOutputWithTheSameBits) {
  const Client client(StartReplicas(),
                      {.resume_timeout = std::chrono::minutes(1), .replay_bytes = 1024});
  LiveSessions live(client, {.sessions = 30, .seed = seed_, .tick = std::chrono::milliseconds(2)});
  store_.set_is_reliable(false);
  std::map<std::string, int> of_replicas;
  std::map<std::string, int> faults;
  const int wanted = NumberFrom("GRUVE_SIMULATED_FAULTS", 1000);
  for (int count = 0; count < wanted;) {
    live.AwaitTicks(static_cast<int>(random_() % 40));
    ++of_replicas[DisturbReplica(live)];
    ASSERT_OK(live.status()) << "after " << count << " faults";
    faults = store_.faults();
    faults.insert(of_replicas.begin(), of_replicas.end());
    count = 0;
    for (const auto& [name, times] : faults) count += times;
  }
  store_.set_is_reliable(true);
  live.Stop();
  ASSERT_OK(live.status());

  for (const auto& [name, times] : faults) std::cout << times << " x " << name << "\n";
  const ClientCounters repairs = client.counters();
  // Faults that hit no session, or only saved frames, would prove nothing.
  EXPECT_GT(repairs.failovers, wanted / 50);
  EXPECT_GT(repairs.replayed_steps, wanted / 50);
  const ServerProcess calm(file_);
  std::cout << live.ExpectOutputsOf(model_, Client(calm.address())) << " frames, "
            << repairs.failovers << " takeovers, " << repairs.replayed_steps << " replayed steps\n";
}

}  // namespace
}  // namespace gruve
