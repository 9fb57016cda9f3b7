#include "gruve/client/internal/retry.h"

#include "gruve/testing/checks.h"

namespace gruve::internal {
namespace {

using Outcome = Attempt::Outcome;

// No attempt is really made, so nothing connects to these addresses.
class RetryPolicyTest : public testing::Test {
 protected:
  // Fails the next attempt, and returns the replica that it went to.
  std::shared_ptr<Replica> Fail(RetryPolicy& policy, Outcome outcome,
                                absl::StatusCode code = absl::StatusCode::kUnavailable) {
    std::shared_ptr<Replica> replica = policy.ChooseReplica("gru", "s");
    const Attempt attempt = {{code, "failed"}, outcome};
    EXPECT_FALSE(policy.IsFinal(attempt));
    next_ = policy.OnFailure(replica, attempt);
    return replica;
  }

  ReplicaSet replicas_{"127.0.0.1:1,127.0.0.1:2", {}};
  const std::shared_ptr<Replica> home_ = Must(replicas_.Members())[0];
  const std::shared_ptr<Replica> other_ = Must(replicas_.Members())[1];
  std::optional<Clock::time_point> next_;
};

TEST_F(RetryPolicyTest, RepeatsALostAttemptOnceAndThenMovesOn) {
  RetryPolicy policy(&replicas_, home_, /*retry_window=*/{});
  EXPECT_EQ(Fail(policy, Outcome::kLost), home_);
  EXPECT_EQ(Fail(policy, Outcome::kLost), home_);
  ASSERT_TRUE(next_);
  EXPECT_LE(*next_, Clock::now());
  EXPECT_EQ(Fail(policy, Outcome::kNotSent), other_);
  EXPECT_FALSE(next_);
  EXPECT_TRUE(policy.in_doubt());
}

TEST_F(RetryPolicyTest, WaitsForABusyReplicaAndHasNoDoubt) {
  RetryPolicy policy(&replicas_, home_, std::chrono::hours(1));
  for (int attempt = 0; attempt < 3; ++attempt) {
    const Clock::time_point before = Clock::now();
    EXPECT_EQ(Fail(policy, Outcome::kBusy), home_);
    ASSERT_TRUE(next_);
    EXPECT_GT(*next_, before + std::chrono::milliseconds(2));
  }
  EXPECT_FALSE(policy.in_doubt());
}

TEST_F(RetryPolicyTest, BelievesOnlyTheHomeThatASessionIsNotFound) {
  RetryPolicy policy(&replicas_, home_, std::chrono::hours(1));
  EXPECT_EQ(Fail(policy, Outcome::kNotSent), home_);
  EXPECT_EQ(Fail(policy, Outcome::kAnswered, absl::StatusCode::kNotFound), other_);
  for (int round = 0; round < 2; ++round) EXPECT_EQ(Fail(policy, Outcome::kNotSent), home_);
  EXPECT_TRUE(policy.IsFinal({absl::NotFoundError("")}));
}

}  // namespace
}  // namespace gruve::internal
