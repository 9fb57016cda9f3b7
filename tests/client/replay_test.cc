// Replay and failover, with a state store.

#include <latch>

#include "gruve/client/client.h"
#include "gruve/client/internal/address.h"
#include "gruve/client_testing/replica.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/client_testing/steps.h"
#include "gruve/load/load.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_process.h"

namespace gruve {
namespace {

using std::chrono::milliseconds;

class ReplayTest : public testing::Test {
 protected:
  // Nothing is saved unless a client asks for it.
  static std::vector<std::string> Flags(const std::string& state) {
    return {"--threads", "1", "--state", state, "--checkpoint-interval", "3600"};
  }

  // It starts at `a_`.
  Session Open(const Client& client) const {
    std::string id = "s";
    for (int i = 0; internal::PlacementScore(a_.address(), "gru", id) <
                    internal::PlacementScore(b_.address(), "gru", id);
         ++i) {
      id = "s" + std::to_string(i);
    }
    return Must(client.OpenSession("gru", id));
  }

  // By `steps` steps of two frames.
  testing::AssertionResult Advances(Session& session, int steps) const {
    for (int step = 0; step < steps; ++step) {
      const auto start = static_cast<int64_t>(session.position());
      const absl::StatusOr<NamedTensors> outputs = session.Step({{"x", x_.Slice(0, start, 2)}});
      if (!outputs.ok()) return IsOk(outputs.status());
      if (auto close = IsClose(Named(*outputs, "y"), y_.Slice(0, start, 2)); !close) return close;
    }
    return testing::AssertionSuccess();
  }

  const SmallGru model_;
  const TempDir folder_;
  RedisProcess redis_;
  ReplicaProcess a_{model_.SaveIn(folder_), Flags(redis_.url())};
  ReplicaProcess b_{folder_.path(), Flags(redis_.url())};
  const std::string both_ = a_.address() + "," + b_.address();
  const Tensor x_ = SmallGru::Sequence(100, 1);
  const Tensor y_ = model_.Expect(x_).y;
};

TEST_F(ReplayTest, ReplaysOnlyWhatARestartLost) {
  const Client client(a_.address());
  Session session = Open(client);
  ASSERT_TRUE(Advances(session, 3));
  EXPECT_EQ(session.durable_position(), 0);
  ASSERT_OK(session.Checkpoint());
  EXPECT_EQ(session.durable_position(), 6);
  ASSERT_TRUE(Advances(session, 4));
  a_.Kill();
  Answer answer = StartStep(session, x_.Slice(0, 14, 2));
  a_.Start();
  EXPECT_TRUE(IsClose(Named(Must(answer.get()), "y"), y_.Slice(0, 14, 2)));
  EXPECT_EQ(client.counters().replayed_steps, 4);
  EXPECT_EQ(client.counters().failovers, 0);
}

TEST_F(ReplayTest, SavesTheStepsOfSessionsThatAreDestroyedOrReplaced) {
  {
    const Client client(a_.address());
    Session session = Must(client.OpenSession("gru", "replaced"));
    ASSERT_TRUE(Advances(session, 2));
    session = Must(client.OpenSession("gru", "destroyed"));
    ASSERT_TRUE(Advances(session, 3));
  }
  a_.Kill();
  const Client other(b_.address());
  EXPECT_EQ(Must(other.DescribeSession("gru", "replaced")).position(), 4);
  EXPECT_EQ(Must(other.DescribeSession("gru", "destroyed")).position(), 6);
}

TEST_F(ReplayTest, SaysWhichStepsADestroyedSessionCouldNotSave) {
  {
    Session session = Open(Client(a_.address(), {.resume_timeout = milliseconds(100)}));
    ASSERT_TRUE(Advances(session, 2));
    a_.Kill();
    testing::internal::CaptureStderr();
  }
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_NE(said.find("at position 4, but may be saved only up to 0"), std::string::npos) << said;
}

TEST_F(ReplayTest, LeavesAPausedReplicaAndIsNotMisledByItsOldCopy) {
  const Client client(both_, {.failover_timeout = milliseconds(900)});
  Session session = Open(client);
  ASSERT_TRUE(Advances(session, 3));
  a_.server().Pause();
  ASSERT_TRUE(Advances(session, 3));
  EXPECT_GE(client.counters().failovers, 1);
  EXPECT_GE(client.counters().replayed_steps, 3);
  a_.server().Resume();
  ASSERT_TRUE(Advances(session, 3));
  ASSERT_OK(session.Checkpoint());
  EXPECT_EQ(Must(client.ListSessions()).size(), 1);

  Session again = Must(Client(both_).AttachSession("gru", session.id()));
  EXPECT_EQ(again.position(), 18);
  EXPECT_TRUE(Advances(again, 2));
}

TEST_F(ReplayTest, EveryCallSeesTheAnsweredStepsAfterALoss) {
  Session session = Open(Client(a_.address()));
  const auto step_and_lose = [&] {
    ASSERT_TRUE(Advances(session, 2));
    a_.Kill();
    a_.Start();
  };
  step_and_lose();
  EXPECT_TRUE(IsClose(Named(Must(session.GetState()), "h0"), y_.Slice(0, 3, 1)));
  step_and_lose();
  ASSERT_OK(session.Sync());
  EXPECT_EQ(session.position(), 8);
  step_and_lose();
  Session fork = Must(session.Fork());
  EXPECT_EQ(fork.position(), 12);
  EXPECT_TRUE(Advances(fork, 1));
  step_and_lose();
  ASSERT_OK(session.Checkpoint());
  EXPECT_EQ(Must(Client(b_.address()).DescribeSession("gru", session.id())).position(), 16);
  step_and_lose();
  ASSERT_OK(session.Reset());
  step_and_lose();
  EXPECT_TRUE(Advances(session, 1));
}

TEST_F(ReplayTest, AnyReplicaKnowsThatASessionIsNew) {
  b_.Kill();
  const Client client(both_);
  for (int i = 0; i < 20; ++i) {
    EXPECT_ERROR(client.AttachSession("gru", std::to_string(i)), kNotFound, "");
  }
}

TEST_F(ReplayTest, SaysSoIfTheLostStepsWereAnotherClients) {
  Session first = Open(Client(a_.address()));
  ASSERT_TRUE(Advances(first, 2));
  Session second = Must(Client(a_.address()).AttachSession("gru", first.id()));
  a_.Kill();
  a_.Start();
  EXPECT_ERROR(second.Step({{"x", x_.Slice(0, 4, 2)}}), kDataLoss, "from position 4 to 0");
}

TEST_F(ReplayTest, DoesNotReplayOnTopOfAnotherClientsStep) {
  Session first = Open(Client(a_.address()));
  ASSERT_TRUE(Advances(first, 3));
  Session second = Must(Client(b_.address()).AttachSession("gru", first.id()));
  ASSERT_OK(second.Step({{"x", x_.Slice(0, 50, 2)}}));
  ASSERT_OK(second.Checkpoint());
  EXPECT_ERROR(first.Checkpoint(), kOutOfRange, "took other input at position 0");
  EXPECT_ERROR(first.Step({{"x", x_.Slice(0, 6, 2)}}), kOutOfRange, "took other input");
  ASSERT_OK(first.Sync());
  EXPECT_EQ(first.position(), 2);
}

TEST_F(ReplayTest, WaitsForItsOwnReplicaIfTheStoreIsNotShared) {
  const TempDir stores;
  ReplicaProcess c(folder_.path(), Flags(stores.path() / "c"));
  const Client client(c.address() + "," + b_.address(), {.resume_timeout = milliseconds(200)});
  b_.Kill();
  Session session = Must(client.OpenSession("gru"));
  b_.Start();
  ASSERT_TRUE(Advances(session, 2));
  c.Kill();
  EXPECT_ERROR(session.Step({{"x", x_.Slice(0, 4, 2)}}), kUnavailable, "did not return");
  c.Start();
  EXPECT_TRUE(
      Eventually([&] { return Client(c.address()).CheckHealth().ok() && Advances(session, 1); }));
}

TEST_F(ReplayTest, AReplicaWithItsOwnFolderCannotSayThatASessionIsNew) {
  const TempDir store;
  ReplicaProcess c(folder_.path(), Flags(store.path()));
  const Client client(a_.address() + "," + c.address());
  a_.Kill();
  for (int i = 0; i < 20; ++i) {
    const std::string id = std::to_string(i);
    const bool is_away = internal::PlacementScore(a_.address(), "gru", id) >
                         internal::PlacementScore(c.address(), "gru", id);
    EXPECT_EQ(client.AttachSession("gru", id).status().code(),
              is_away ? absl::StatusCode::kUnavailable : absl::StatusCode::kNotFound);
  }
}

TEST_F(ReplayTest, WithAFullBufferItReportsAndWaitsForTheStore) {
  // A step counts as 24 bytes of input and 64 more.
  constexpr ClientOptions kOptions = {.replay_bytes = 5 * 88};
  ClientExtras extras;
  std::latch reported(1);
  std::atomic<int> reports = 0;
  extras.on_replay_buffer_full = [&](const auto& model, const auto& /*id*/, const auto& cause) {
    EXPECT_EQ(model, "gru");
    EXPECT_ERROR(cause, kUnavailable, "store");
    if (++reports == 1) reported.count_down();
  };
  Session session = Open(Client(a_.address(), kOptions, extras));
  ASSERT_TRUE(Advances(session, 11));
  EXPECT_EQ(session.durable_position(), 20);
  ASSERT_EQ(reports, 0);

  redis_.Kill();
  ASSERT_TRUE(Advances(session, 4));
  Answer held = StartStep(session, x_.Slice(0, 30, 2));
  reported.wait();
  EXPECT_EQ(session.position(), 30);
  EXPECT_EQ(session.durable_position(), 20);
  a_.Kill();
  redis_.Start();
  a_.Start();
  EXPECT_TRUE(IsClose(Named(Must(held.get()), "y"), y_.Slice(0, 30, 2)));
  EXPECT_TRUE(Advances(session, 10));
  EXPECT_EQ(reports, 1);
}

TEST_F(ReplayTest, ACheckpointFailsWhileTheStoreIsDown) {
  Session session = Open(Client(a_.address(), {.timeout = std::chrono::seconds(2)}));
  ASSERT_TRUE(Advances(session, 1));
  redis_.Kill();
  EXPECT_ERROR(session.Checkpoint(), kUnavailable, "did not become durable");
  EXPECT_EQ(session.durable_position(), 0);
}

TEST_F(ReplayTest, ALoadIsStoredAndReportsItsLag) {
  const LoadResult result = Must(RunLoad(
      {.address = a_.address(), .model = "gru", .sessions = 4, .per_message = 4, .seconds = 0.2}));
  EXPECT_TRUE(result.stored);
  EXPECT_EQ(result.durable_lag_max, result.steps / 4 + 1);
  EXPECT_NEAR(result.durable_lag_mean, (result.durable_lag_max + 2) / 2.0, 1e-6);
  EXPECT_TRUE(Must(Client(a_.address()).ListSessions()).empty());
}

}  // namespace
}  // namespace gruve
