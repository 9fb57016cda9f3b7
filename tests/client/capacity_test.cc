#include "gruve/load/capacity.h"

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

// A server that takes 100 µs a step, and whose p99 rises as a queue's does.
absl::StatusOr<LoadResult> QueueingServer(const LoadOptions& options) {
  constexpr double kPeak = 10'000;
  if (options.rate == 0) return LoadResult{.steps = 1, .steps_per_second = kPeak};
  return LoadResult{.steps = 1,
                    .p99_us = options.rate < kPeak ? 5000 / (1 - options.rate / kPeak) : 1e9};
}

TEST(CapacityTest, FindsWhereTheP99CrossesOneHop) {
  const Capacity capacity = Must(FindCapacity({}, 0.02, QueueingServer));
  // The p99 is 20 ms at three quarters of the peak, which is 150 streams.
  EXPECT_GE(capacity.streams, 145);
  EXPECT_LT(capacity.streams, 150);
  EXPECT_LE(capacity.trials.size(), 8);
  EXPECT_EQ(Must(FindCapacity({}, 0.004, QueueingServer)).streams, 0);
}

TEST(CapacityTest, StopsAtTheServersLimitOnSessions) {
  const auto limited = [](const LoadOptions& options) -> absl::StatusOr<LoadResult> {
    if (options.rate > 0 && options.sessions > 20) return absl::ResourceExhaustedError("full");
    return QueueingServer(options);
  };
  const Capacity capacity = Must(FindCapacity({}, 0.02, limited));
  EXPECT_EQ(capacity.streams, 20);
  EXPECT_EQ(capacity.refusal, "full");
}

TEST(CapacityTest, MakesATrialLongEnoughForAnOverloadToShow) {
  // Below its peak nothing waits, and above it the backlog grows steadily.
  const auto steady = [](const LoadOptions& options) -> absl::StatusOr<LoadResult> {
    return LoadResult{.steps = 1,
                      .steps_per_second = 10'000,
                      .p99_us = 1e6 * options.seconds * std::max(options.rate / 10'000 - 1, 0.0)};
  };
  EXPECT_NEAR(Must(FindCapacity({.seconds = 0.2}, 1, steady)).streams, 10'000, 300);
}

}  // namespace
}  // namespace gruve
