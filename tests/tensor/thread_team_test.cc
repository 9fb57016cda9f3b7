#include "gruve/tensor/thread_team.h"
#include "gruve/tensor/borrowed_threads.h"
#include "gruve/tensor/denormals.h"

#include <latch>
#include <limits>
#include <set>
#include <thread>
#include <vector>

#include "gruve/testing/checks.h"

namespace gruve {
namespace {

Scratch ScratchWith(ThreadTeam& team) {
  Scratch scratch;
  scratch.set_team(&team);
  return scratch;
}

TEST(BorrowedThreadsTest, WithoutATeamTheCallerDoesEveryPart) {
  Scratch scratch;
  BorrowedThreads threads(scratch, 8);
  EXPECT_EQ(threads.size(), 1);
  std::vector<int64_t> parts;
  const auto note = [&](int64_t part, int member, Scratch& own) {
    EXPECT_EQ(member, 0);
    EXPECT_EQ(&own, &scratch);
    parts.push_back(part);
    return absl::OkStatus();
  };
  EXPECT_OK(threads.ForEach(0, note));
  EXPECT_OK(threads.ForEach(3, note));
  EXPECT_EQ(parts, (std::vector<int64_t>{0, 1, 2}));
}

TEST(BorrowedThreadsTest, TakesOnlyIdleHelpersAndGivesThemBack) {
  ThreadTeam team(3);
  Scratch scratch = ScratchWith(team);
  {
    const BorrowedThreads first(scratch, 3);
    const BorrowedThreads second(scratch, 3);
    EXPECT_EQ(first.size(), 3);
    EXPECT_EQ(second.size(), 2);
    EXPECT_EQ(BorrowedThreads(scratch, 3).size(), 1);
  }
  EXPECT_EQ(BorrowedThreads(scratch, 100).size(), 4);
  EXPECT_EQ(BorrowedThreads(scratch, 0).size(), 1);
}

TEST(BorrowedThreadsTest, MembersWorkAtOnceWithTheirOwnScratchAndTheCallersDenormals) {
  ThreadTeam team(2);
  const FlushDenormals flush;
  Scratch scratch = ScratchWith(team);
  std::latch all_inside(3);
  std::vector<Scratch*> scratches(3);
  EXPECT_OK(BorrowedThreads(scratch, 3).ForEach(3, [&](int64_t part, int member, Scratch& own) {
    all_inside.arrive_and_wait();
    EXPECT_EQ(part, member);
    EXPECT_EQ(own.team(), &team);
    volatile float least = std::numeric_limits<float>::min();
    EXPECT_EQ(least / 2, 0);
    scratches[member] = &own;
    return absl::OkStatus();
  }));
  EXPECT_EQ(std::set(scratches.begin(), scratches.end()).size(), 3);
}

TEST(BorrowedThreadsTest, DoesThePartOfAHelperThatGetsNoCore) {
  std::latch stalled(1);
  ThreadTeam team(1, [&] { stalled.wait(); });
  Scratch scratch = ScratchWith(team);
  BorrowedThreads threads(scratch, 2);
  EXPECT_EQ(threads.size(), 2);
  int by_caller = 0;
  EXPECT_OK(threads.ForEach(5, [&](int64_t /*part*/, int member, Scratch& /*own*/) {
    by_caller += member == 0;
    return absl::OkStatus();
  }));
  EXPECT_EQ(by_caller, 5);
  stalled.count_down();
}

TEST(BorrowedThreadsTest, ReturnsTheErrorOfTheLowestPart) {
  ThreadTeam team(2);
  Scratch scratch = ScratchWith(team);
  const auto fail_late = [](int64_t part, int /*thread*/, Scratch& /*own*/) {
    return part < 2 ? absl::OkStatus() : Invalid("part ", part, ".");
  };
  EXPECT_ERROR(BorrowedThreads(scratch, 3).ForEach(20, fail_late), kInvalidArgument, "part 2.");
}

TEST(BorrowedThreadsTest, ThreadsShareATeamAndMayNest) {
  constexpr int kRounds = 300;
  ThreadTeam team(3);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Scratch scratch = ScratchWith(team);
      std::vector<int> visits(5 * 3);
      for (int round = 0; round < kRounds; ++round) {
        EXPECT_OK(BorrowedThreads(scratch, 3)
                      .ForEach(5, [&](int64_t outer, int /*thread*/, Scratch& own) {
                        return BorrowedThreads(own, 2).ForEach(
                            3, [&](int64_t inner, int /*thread*/, Scratch& /*own*/) {
                              ++visits[outer * 3 + inner];
                              if (round % 50 == 0) std::this_thread::yield();
                              return absl::OkStatus();
                            });
                      }));
      }
      EXPECT_EQ(visits, std::vector(visits.size(), kRounds));
    });
  }
}

}  // namespace
}  // namespace gruve
