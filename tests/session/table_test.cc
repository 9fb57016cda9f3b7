#include <limits>
#include <set>

#include "harness.h"

namespace gruve {
namespace {

TEST(SessionTable, TellsUnknownExpiredAndClosedApart) {
  SessionHarness harness;
  harness.Open("idle");
  harness.Open("done");
  ASSERT_OK(harness.Close("done"));
  harness.seconds = 601;
  EXPECT_ERROR(harness.Look("never"), kNotFound, R"(session "never" of model "gru" is unknown)");
  EXPECT_ERROR(harness.Look("idle"), kFailedPrecondition, "has expired");
  EXPECT_ERROR(harness.Look("done"), kFailedPrecondition, "was closed");
}

TEST(SessionTable, AStepPutsOffExpiryAndALookDoesNot) {
  SessionHarness harness;
  const SessionSummary stepped = harness.Open("stepped");
  harness.Open("watched");
  harness.Open("patient", {.idle_timeout = std::chrono::hours(1)});
  harness.seconds = 400;
  ASSERT_OK(harness.Step(stepped, 0, SessionHarness::Frames(1, 1))->row().status);
  ASSERT_OK(harness.Look("watched"));
  harness.seconds = 800;
  harness.table.Sweep();
  EXPECT_EQ(harness.table.session_count(), 2);
  EXPECT_ERROR(harness.Look("watched"), kFailedPrecondition, "has expired");
  harness.seconds = 3601;
  harness.table.Sweep();
  EXPECT_EQ(harness.table.session_count(), 0);
  EXPECT_EQ(harness.table.state_bytes(), 0);
}

TEST(SessionTable, ASessionInUseNeverExpires) {
  SessionHarness harness;
  const auto job = harness.Send({harness.Open("a")}, SessionHarness::Frames(1, 1));
  harness.seconds = 10'000;
  harness.table.Sweep();
  harness.worker.RunAll();
  EXPECT_OK(job->row().status);
  EXPECT_OK(harness.Look("a"));
}

TEST(SessionTable, OpensAllOrNone) {
  SessionHarness harness;
  harness.Open("taken");
  EXPECT_ERROR(harness.TryOpen({"a", "taken"}), kAlreadyExists, "\"taken\"");
  EXPECT_ERROR(harness.TryOpen({"a", "a"}), kAlreadyExists, "\"a\"");
  EXPECT_ERROR(harness.TryOpen({"a", std::string(129, 'x')}), kInvalidArgument, "129 bytes");
  EXPECT_ERROR(harness.Look("a"), kNotFound, "unknown");
  EXPECT_EQ(harness.table.session_count(), 1);
}

TEST(SessionTable, RefusesNewSessionsAtEitherCapAndEvictsNone) {
  for (const SessionLimits& limits :
       {SessionLimits{.max_sessions = 2}, {.max_state_bytes = 2 * SessionHarness::kStateBytes}}) {
    SessionHarness harness(limits);
    ASSERT_OK(harness.TryOpen({"a", "b"}));
    EXPECT_ERROR(harness.TryOpen({"c"}), kResourceExhausted, "at its limit");
    EXPECT_OK(harness.Look("a"));
    ASSERT_OK(harness.Close("b"));
    EXPECT_OK(harness.TryOpen({"c"}));
  }
}

TEST(SessionTable, RefusesAFirstStepWhoseBatchOutgrowsTheCap) {
  SessionHarness harness({.max_state_bytes = 2 * SessionHarness::kStateBytes});
  const SessionSummary session = harness.Open("a");
  const Tensor three = Must(Zeros({1, 1, 3, SessionHarness::kInput}));
  EXPECT_ERROR(harness.Step(session, 0, three)->row().status, kResourceExhausted, "bytes of state");
  EXPECT_OK(harness.Step(session, 0, SessionHarness::Frames(1, 1))->row().status);
}

TEST(SessionTable, RefusesAStateThatDoesNotFit) {
  SessionHarness harness;
  const auto open = [&](const std::string& name, const Tensor& state) {
    return harness.TryOpen({""}, {.state = {{name, state}}});
  };
  const Tensor state = Must(Zeros({1, 2, 6}));
  EXPECT_OK(open("gru_0", state));
  EXPECT_ERROR(open("h", state), kInvalidArgument, R"(no state "h"; the state is "gru_0" [1,1,6])");
  EXPECT_ERROR(open("gru_0", Must(Zeros({1, 1, 7}))), kInvalidArgument, "expected float32 [1,1,6]");
  state.data<float>()[3] = std::numeric_limits<float>::infinity();
  EXPECT_ERROR(open("gru_0", state), kInvalidArgument, "NaN or infinity");
}

TEST(SessionTable, KeepsOneIdOfTwoModelsApart) {
  SessionHarness harness;
  harness.Open("a");
  harness.served = SessionHarness::MakeModel("other");
  EXPECT_ERROR(harness.Look("a"), kNotFound, "unknown");
  harness.Open("a");
  EXPECT_EQ(harness.table.List(0, "other", 0, 10).sessions.size(), 1);
  EXPECT_EQ(harness.table.List(0, "", 0, 10).sessions.size(), 2);
}

TEST(SessionTable, KeepsOneIdOfTwoOwnersApart) {
  SessionHarness harness;
  SessionSummary first = harness.Open("a");
  first.owner = harness.owner = 7;
  EXPECT_ERROR(harness.Step(first, 0, SessionHarness::Frames(1, 1))->row().status, kNotFound, "");
  EXPECT_ERROR(harness.Close("a"), kNotFound, "unknown");
  EXPECT_TRUE(Must(harness.List()).sessions.empty());
  const SessionSummary second = harness.Open("a");
  EXPECT_EQ(Must(harness.List()).sessions.at(0).generation, second.generation);
}

TEST(SessionTable, ListsEachLastingSessionOnceWhileOthersComeAndGo) {
  SessionHarness harness;
  std::multiset<std::string> lasting;
  for (int index = 0; index < 500; ++index) lasting.insert(harness.Open("").id);
  std::multiset<std::string> listed;
  uint64_t cursor = 0;
  do {
    const SessionTable::Page page = harness.table.List(0, "", cursor, 7);
    for (const SessionSummary& session : page.sessions) {
      if (lasting.contains(session.id)) listed.insert(session.id);
    }
    cursor = page.next_cursor;
    harness.Open("");
  } while (cursor != 0);
  EXPECT_EQ(listed, lasting);
}

TEST(SessionTable, ClosesOnlyTheSessionsThatAreStillTied) {
  SessionHarness harness;
  ASSERT_OK(harness.TryOpen({"tied", "reopened"}, {.owning_stream_id = 7}));
  harness.Open("other", {.owning_stream_id = 8});
  ASSERT_OK(harness.Close("reopened"));
  harness.Open("reopened");
  harness.CloseStream(7);
  EXPECT_ERROR(harness.Look("tied"), kFailedPrecondition, "was closed");
  EXPECT_OK(harness.Look("reopened"));
  EXPECT_OK(harness.Look("other"));
}

}  // namespace
}  // namespace gruve
