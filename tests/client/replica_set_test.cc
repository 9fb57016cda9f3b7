#include "gruve/client/internal/replica_set.h"

#include <atomic>
#include <thread>

#include "gruve/client_testing/relay.h"
#include "gruve/client_testing/steps.h"
#include "gruve/testing/checks.h"

namespace gruve::internal {
namespace {

TEST(ReplicaSet, FollowsDnsAndKeepsItsLastAnswerWhileThereIsNone) {
  static const DeadAddress leaves;
  static const DeadAddress stays;
  static const DeadAddress joins;
  static std::atomic<int> lookups;
  lookups = 0;
  const auto resolve = [](const std::string&) -> absl::StatusOr<std::vector<Endpoint>> {
    const int lookup = ++lookups;
    if (lookup == 2) return absl::UnavailableError("no answer");
    return std::vector<Endpoint>{{stays.address()}, {(lookup == 1 ? leaves : joins).address()}};
  };
  ReplicaSet replicas("dns:///replicas:1", {}, resolve);
  Replicas before = Must(replicas.Members());
  // One that is down hastens the next lookup.
  before[1]->connection.NoteFailure(/*certain=*/true);
  EXPECT_EQ(BestReplica(before, "gru", "a"), before[0]);
  EXPECT_TRUE(Eventually([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    const Replicas now = Must(replicas.Members());
    EXPECT_EQ(now.at(0), before[0]);
    return now.at(1)->connection.address() == joins.address();
  }));
  EXPECT_GE(lookups, 3);

  // The replica that left is freed once nobody uses it.
  const std::weak_ptr<Replica> left = before[1];
  before.clear();
  EXPECT_TRUE(Eventually([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return left.expired();
  }));
}

}  // namespace
}  // namespace gruve::internal
