#include <set>

#include "replica.h"

namespace gruve {
namespace {

TEST(Parking, AnIdleSessionLeavesMemoryOnceSavedAndOutlivesItsModelsReplacement) {
  CommonStore store;
  Replica replica(store, false, {.park_after = std::chrono::seconds(10)});
  const SessionSummary session = replica.Open("a");
  ASSERT_TRUE(replica.Continues(session, 0, 4));
  replica.seconds = 11;
  replica.table.Sweep();
  EXPECT_EQ(replica.table.session_count(), 1);
  ASSERT_OK(replica.persister.Checkpoint());
  replica.table.Sweep();
  EXPECT_EQ(replica.table.session_count(), 0);
  EXPECT_EQ(replica.table.state_bytes(), 0);
  EXPECT_EQ(replica.persister.counters().parked, 1);
  replica.served = Replica::MakeModel("gru", /*variant=*/1);
  EXPECT_TRUE(replica.Continues(session, 4, 4));
}

TEST(Parking, AParkedSessionGoesOnAgingAndExpires) {
  CommonStore store;
  Replica replica(store, false, {.park_after = std::chrono::seconds(10)});
  ASSERT_OK(replica.TryOpen({"a", "b"}));
  replica.seconds = store.seconds = 100;
  replica.table.Sweep();
  EXPECT_EQ(Must(replica.Look("a")).idle, std::chrono::seconds(100));
  store.seconds = 602 + std::chrono::seconds(Replica::kInterval).count();
  EXPECT_ERROR(replica.Look("b"), kFailedPrecondition, "has expired");
  EXPECT_EQ(store.Count(), 0);
}

TEST(Parking, MoreSessionsThanEitherLimitTakeTurnsInMemory) {
  for (const SessionLimits& limits :
       {SessionLimits{.max_sessions = 3}, {.max_state_bytes = 3 * Replica::kStateBytes}}) {
    CommonStore store;
    Replica replica(store, false, limits);
    std::vector<SessionSummary> sessions;
    while (sessions.size() < 10) sessions.push_back(replica.Open(""));
    EXPECT_LE(replica.table.session_count(), 3);
    for (int frame = 0; frame < 3; ++frame) {
      for (const SessionSummary& each : sessions) EXPECT_TRUE(replica.Continues(each, frame, 1));
    }
    ASSERT_OK(replica.persister.Checkpoint());
    EXPECT_LE(replica.table.session_count(), 3);
    EXPECT_ERROR(replica.TryOpen({"", "", "", ""}, {.owning_stream_id = 1}), kResourceExhausted,
                 "at its limit");
  }
}

TEST(Parking, AListingHasEachOfItsOwnersSessionsOnceWhereverItIs) {
  CommonStore store;
  Replica replica(store, false, {.max_sessions = 8});
  replica.served = Replica::MakeModel("a:b%3A");
  std::multiset<std::string> opened;
  for (int index = 0; index < 12; ++index) {
    opened.insert(replica.Open(absl::StrCat("id:", index), {.owning_stream_id = index < 3}).id);
  }
  ASSERT_TRUE(replica.Continues(Must(replica.Look("id:5")), 0, 4));
  replica.owner = 7;
  replica.Open("another's");
  replica.owner = 0;

  for (const size_t page_size : {1, 3, 12}) {
    std::multiset<std::string> listed;
    SessionListing page;
    do {
      page = Must(replica.List("a:b%3A", page.next_token, page_size));
      EXPECT_EQ(page.sessions.size(), page_size);
      for (const SessionSummary& session : page.sessions) {
        EXPECT_EQ(session.model, "a:b%3A");
        EXPECT_EQ(session.position, session.id == "id:5" ? 4 : 0);
        listed.insert(session.id);
      }
    } while (!page.next_token.empty());
    EXPECT_EQ(listed, opened);
  }
  EXPECT_TRUE(Must(replica.List("a")).sessions.empty());
  EXPECT_ERROR(replica.List("", "k!"), kInvalidArgument, "page_token");
}

TEST(FullMemory, AStoredSessionIsToldToTryAgain) {
  CommonStore store;
  const SessionSummary stored = Replica(store).Open("stored");
  Replica replica(store, false, {.max_sessions = 1});
  SessionTable& table = replica.table;
  // Those that are held cannot be parked.
  ServedSession* held = nullptr;
  for (int count = 0; count < 1 + 4096; ++count) {
    held = Must(table.Acquire(
        replica.NameOf(std::to_string(count)), table.Now(), [] { return nullptr; },
        replica.served));
    ASSERT_OK(table.Fill(*held, Must(StartingContents(replica.served, {}))));
  }
  EXPECT_ERROR(replica.Step(stored, 0, replica.Part(0, 1))->row().status, kResourceExhausted,
               "1 sessions in memory; try again");
  table.ResetToPlaceholder(*held);
  EXPECT_TRUE(replica.Continues(stored, 0, 2));
}

}  // namespace
}  // namespace gruve
