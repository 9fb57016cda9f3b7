// Several addresses, without a state store.

#include <algorithm>

#include "gruve/client/client.h"
#include "gruve/client/internal/address.h"
#include "gruve/client_testing/replica.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/client_testing/steps.h"
#include "gruve/load/load.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

using std::chrono::milliseconds;

class ReplicasTest : public testing::Test {
 protected:
  bool BelongsToA(const std::string& id) const {
    return internal::PlacementScore(a_.address(), "gru", id) >
           internal::PlacementScore(b_.address(), "gru", id);
  }
  std::string IdAt(bool a) const {
    std::string id = "s";
    for (int i = 0; BelongsToA(id) != a; ++i) id = "s" + std::to_string(i);
    return id;
  }

  const SmallGru model_;
  const TempDir folder_;
  ReplicaProcess a_{model_.SaveIn(folder_), {"--threads", "1"}};
  ReplicaProcess b_{folder_.path(), {"--threads", "1"}};
  const std::string both_ = a_.address() + "," + b_.address();
  const Client client_{both_};
  const Tensor x_ = SmallGru::Sequence(3, 1);
};

TEST_F(ReplicasTest, PlacesEachSessionAtItsHighestScore) {
  std::vector<Session> sessions = Must(client_.OpenSessions("gru", std::vector<std::string>(100)));
  std::vector<std::string> ids;
  std::vector<Answer> answers;
  for (Session& session : sessions) {
    ids.push_back(session.id());
    answers.push_back(StartStep(session, x_));
  }
  for (Answer& answer : answers) {
    EXPECT_TRUE(IsClose(Named(Must(answer.get()), "y"), model_.Expect(x_).y));
  }
  const std::vector<v1::SessionInfo> at_a = Must(Client(a_.address()).ListSessions());
  for (const v1::SessionInfo& info : at_a) EXPECT_TRUE(BelongsToA(info.id()));
  EXPECT_EQ(at_a.size(), std::ranges::count_if(ids, [&](auto& id) { return BelongsToA(id); }));
  EXPECT_EQ(Must(client_.ListSessions()).size(), 100);
  EXPECT_OK(client_.CloseSessions("gru", ids));
  EXPECT_TRUE(Must(client_.ListSessions()).empty());
}

TEST_F(ReplicasTest, OpensAllOrNone) {
  for (const bool taken : {true, false}) {
    Session first = Must(client_.OpenSession("gru", IdAt(taken)));
    EXPECT_ERROR(client_.OpenSessions("gru", {IdAt(true), IdAt(false)}), kAlreadyExists, "");
    EXPECT_EQ(Must(client_.ListSessions()).size(), 1);
    ASSERT_OK(first.Close());
  }
}

TEST_F(ReplicasTest, FindsASessionThatWasOpenedWhileItsReplicaWasAway) {
  a_.Kill();
  ASSERT_OK(Must(client_.OpenSession("gru", IdAt(true))).Step({{"x", x_}}));
  EXPECT_ERROR(client_.ListSessions(), kUnavailable, a_.address());
  a_.Start();
  EXPECT_EQ(Must(Client(both_).AttachSession("gru", IdAt(true))).position(), 3);
  EXPECT_OK(Client(both_).CloseSessions("gru", {IdAt(true)}));
  EXPECT_TRUE(Eventually([&] {
    return Must(client_.OpenSession("gru")).Step({{"x", x_}}).ok() &&
           !Must(Client(a_.address()).ListSessions()).empty();
  }));
}

TEST_F(ReplicasTest, NeverRestartsALostSessionFromZero) {
  const Client client(both_, {.resume_timeout = milliseconds(100)});
  Session session = Must(client.OpenSession("gru", IdAt(true)));
  ASSERT_OK(session.Step({{"x", x_}}));
  EXPECT_FALSE(session.durable_position());
  EXPECT_OK(session.Checkpoint());
  a_.Kill();
  EXPECT_ERROR(session.Step({{"x", x_}}), kUnavailable, a_.address());
  EXPECT_ERROR(client.AttachSession("gru", session.id()), kUnavailable, a_.address());
  EXPECT_ERROR(client.AttachSession("gru", IdAt(false)), kNotFound, IdAt(false));
  a_.Start();
  EXPECT_ERROR(session.Step({{"x", x_}}), kNotFound, "not stored");
  EXPECT_EQ(session.position(), 3);
}

TEST_F(ReplicasTest, InfersPastADeadOrPausedReplica) {
  const Client client(both_, {.failover_timeout = milliseconds(900)});
  const auto infers = [&] {
    for (int call = 0; call < 20; ++call) {
      EXPECT_TRUE(
          IsClose(Named(Must(client.Infer("gru", {{"x", x_}})).outputs, "y"), model_.Expect(x_).y));
    }
  };
  infers();
  a_.server().Pause();
  infers();
  a_.server().Resume();
  b_.Kill();
  infers();
  EXPECT_OK(client.CheckHealth());
  a_.Kill();
  EXPECT_ERROR(client.CheckHealth(), kUnavailable, "127.0.0.1");
}

TEST_F(ReplicasTest, LoadsAModelOnEach) {
  ASSERT_OK(client_.LoadModel("other", model_.weights()));
  EXPECT_OK(Client(a_.address()).DescribeModel("other"));
  EXPECT_OK(Client(b_.address()).DescribeModel("other"));
  ASSERT_OK(client_.UnloadModel("other"));
  EXPECT_ERROR(client_.DescribeModel("other"), kNotFound, "other");
}

TEST_F(ReplicasTest, ALoadUsesEach) {
  LoadOptions options = {
      .address = both_, .model = "gru", .sessions = 12, .per_message = 4, .seconds = 0.01};
  options.on_start = [&] {
    EXPECT_EQ(Must(Client(a_.address()).ListSessions()).size(), 8);
    EXPECT_EQ(Must(Client(b_.address()).ListSessions()).size(), 4);
  };
  EXPECT_EQ(Must(RunLoad(options)).connections, 2);
}

// Each call has its effect, and then loses its answer with the connection.
TEST_F(ReplicasTest, RepeatsOrReportsACallWhoseAnswerIsLost) {
  const Client client(a_.address());
  const Client direct(a_.server().address());
  const auto losing = [&](const std::function<absl::Status()>& call, const auto& has_happened) {
    a_.relay().SetMode(Relay::Mode::kLoseAnswers);
    std::future<absl::Status> result = std::async(std::launch::async, call);
    EXPECT_TRUE(Eventually(has_happened));
    a_.relay().Cut();
    return result.get();
  };
  const auto exists = [&](const char* id) { return direct.DescribeSession("gru", id).ok(); };
  Session session = Must(client.OpenSession("gru", "s"));
  ASSERT_OK(session.Step({{"x", x_}}));
  EXPECT_OK(losing([&] { return session.Reset(); },
                   [&] { return Must(direct.DescribeSession("gru", "s")).position() == 0; }));
  EXPECT_TRUE(IsClose(Named(Must(session.Step({{"x", x_}})), "y"), model_.Expect(x_).y));
  EXPECT_ERROR(losing([&] { return session.Fork("f").status(); }, [&] { return exists("f"); }),
               kAlreadyExists, "answer was lost");
  EXPECT_ERROR(
      losing([&] { return client.OpenSession("gru", "o").status(); }, [&] { return exists("o"); }),
      kAlreadyExists, "answer was lost");
  EXPECT_OK(losing([&] { return session.Close(); }, [&] { return !exists("s"); }));
  EXPECT_OK(
      losing([&] { return client.CloseSessions("gru", {"o"}); }, [&] { return !exists("o"); }));
}

}  // namespace
}  // namespace gruve
