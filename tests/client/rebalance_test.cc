#include <thread>

#include "gruve/client/client.h"
#include "gruve/client/internal/address.h"
#include "gruve/client_testing/replica.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_process.h"

namespace gruve {
namespace {

// All sessions open on one replica, and a second one starts later.
class RebalanceTest : public testing::Test {
 protected:
  void OpenAndScaleOut(const std::string& second_store) {
    second_.emplace(file_, std::vector<std::string>{"--threads", "1", "--state", second_store});
    second_->Kill();
    client_.emplace(first_.address() + "," + second_->address());
    sessions_ = Must(client_->OpenSessions("gru", std::vector<std::string>(60)));
    second_->Start();
  }

  void StepAll() {
    const Tensor x = x_.Slice(0, frames_, 1);
    for (Session& session : sessions_) {
      ASSERT_TRUE(IsClose(Named(Must(session.Step({{"x", x}})), "y"), y_.Slice(0, frames_, 1)));
    }
    ++frames_;
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }

  const SmallGru model_;
  const TempDir folder_;
  const std::filesystem::path file_ = model_.SaveIn(folder_);
  const RedisProcess redis_;
  ReplicaProcess first_{file_, {"--threads", "1", "--state", redis_.url()}};
  std::optional<ReplicaProcess> second_;
  std::optional<Client> client_;
  std::vector<Session> sessions_;
  const Tensor x_ = SmallGru::Sequence(2000, 1);
  const Tensor y_ = model_.Expect(x_).y;
  int64_t frames_ = 0;
};

TEST_F(RebalanceTest, MovesItsShareOfSessionsToANewReplicaAFewAtATime) {
  OpenAndScaleOut(redis_.url());
  const auto share = std::ranges::count_if(sessions_, [this](const Session& session) {
    return internal::PlacementScore(second_->address(), "gru", session.id()) >
           internal::PlacementScore(first_.address(), "gru", session.id());
  });
  int rounds_with_moves = 0;
  while (client_->counters().failovers < share) {
    ASSERT_LT(frames_, x_.size(0) - 1);
    const int64_t before = client_->counters().failovers;
    ASSERT_NO_FATAL_FAILURE(StepAll());
    rounds_with_moves += client_->counters().failovers > before;
  }
  StepAll();
  EXPECT_GT(rounds_with_moves, 1);
  EXPECT_EQ(client_->counters().failovers, share);
}

TEST_F(RebalanceTest, LeavesSessionsAtHomeIfTheNewReplicaHasAnotherStore) {
  const TempDir other;
  OpenAndScaleOut(other.path());
  // A move is tried within three seconds.
  while (frames_ < 200) ASSERT_NO_FATAL_FAILURE(StepAll());
  EXPECT_GT(second_->relay().request_bytes(), 0);
  EXPECT_EQ(client_->counters().failovers, 0);
}

}  // namespace
}  // namespace gruve
