#include <csignal>

#include "command.h"
#include "gruve/client_testing/relay.h"
#include "gruve/client_testing/steps.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

using testing::HasSubstr;
using StreamCommand = CommandTest;

TEST_F(StreamCommand, GivesWhatInferGivesAndLeavesNoSession) {
  const Tensor x = SmallGru::Sequence(12, 1, 2);
  const Tensor h0 = Must(Random({1, 2, SmallGru::kHidden}, 2));
  const std::string input = Save("x.npz", {{"x", x}, {"h0", h0}});
  for (const char* chunk : {"1", "5", "9223372036854775807"}) {
    const NamedTensors outputs = Outputs({"stream", "gru", "--input", input, "--chunk", chunk});
    EXPECT_TRUE(IsClose(Named(outputs, "y"), model.Expect(x, h0).y));
    EXPECT_TRUE(IsClose(Named(outputs, "hn"), model.Expect(x, h0).hn));
  }
  EXPECT_TRUE(Must(client_.ListSessions()).empty());
}

TEST_F(StreamCommand, SaysWhenItOpensASessionOrIgnoresState) {
  const std::string input = Save("x.npz", {{"x", x_}, {"h0", Must(Zeros({1, 1, 5}))}});
  const Words words = {"stream", "gru", "--input", input, "--session", "a"};
  EXPECT_EQ(Gruve(words).err, "gruve: opened a new session \"a\"\n");
  EXPECT_THAT(Gruve(words).err, HasSubstr("\"h0\" is ignored"));
  EXPECT_EQ(Position("a"), 24);
}

TEST_F(StreamCommand, NeverRestartsAClosedOrExpiredSessionByItself) {
  ASSERT_OK(Must(client_.OpenSession("gru", "a")).Close());
  const ProcessResult closed = Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_));
  EXPECT_TRUE(FailsWith(closed, "closed"));
  EXPECT_TRUE(FailsWith(closed, "gruve sessions open gru a"));
  ASSERT_TRUE(Succeeds(Gruve({"sessions", "open", "gru", "a"})));
  EXPECT_TRUE(Succeeds(Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_))));

  ASSERT_TRUE(Succeeds(Gruve({"sessions", "open", "gru", "b", "--idle-timeout", "0.001"})));
  ASSERT_TRUE(Eventually([&] { return Must(client_.ListSessions()).size() == 1; }));
  EXPECT_TRUE(FailsWith(Gruve({"stream", "gru", "--session", "b"}, CsvRows(x_)), "expired"));
}

TEST_F(StreamCommand, FindsFaultsBeforeItAdvancesASession) {
  ASSERT_OK(client_.OpenSession("gru", "a"));
  const std::string good = Save("x.npz", {{"x", x_}});
  const std::pair<Words, std::string> failures[] = {
      {{"--input", good, "--output", Path("absent/y.npz")}, "absent"},
      {{"--input", good, "--output", Path("y.txt")}, "y.txt"},
      {{"--output", Path("y.npz")}, "stdin has no rows"},
      {{"--input", good, "--chunk", "0"}, "--chunk"},
      {{"--input", good, "--chunk", "1.5"}, "--chunk"},
      {{"--input", SaveText("nan.csv", "1,2,3\n4,nan,6\n")}, "nan"},
      {{"--input", Save("flat.npz", {{"x", Must(Zeros({4, 3}))}})}, "[4,3]"},
      {{"--input", Save("state.npz", {{"h0", expected_.hn}})}, "\"x\" is missing"},
      {{"--input", Save("wide.npz", {{"x", Must(Zeros({4, 1, 4}))}})}, "stands at position 0"},
  };
  for (auto [words, cause] : failures) {
    words.insert(words.begin(), {"stream", "gru", "--session", "a"});
    EXPECT_TRUE(FailsWith(Gruve(words), cause));
  }
  EXPECT_EQ(Position("a"), 0);
}

TEST_F(StreamCommand, OpensNoSessionForAFirstStepThatFails) {
  const std::string wide = Save("wide.npz", {{"x", Must(Zeros({4, 1, 4}))}});
  EXPECT_TRUE(FailsWith(Gruve({"stream", "gru", "--session", "a", "--input", wide}), "[1,1,4]"));
  EXPECT_TRUE(Must(client_.ListSessions()).empty());
  const std::string good = Save("x.npz", {{"x", x_}, {"h0", expected_.hn}});
  EXPECT_TRUE(IsClose(Named(Outputs({"stream", "gru", "--session", "a", "--input", good}), "y"),
                      model.Expect(x_, expected_.hn).y));
}

TEST_F(StreamCommand, ContinuesASessionWhoseModelIsUnloaded) {
  ASSERT_TRUE(Succeeds(Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_.Slice(0, 0, 5)))));
  ASSERT_OK(client_.UnloadModel("gru"));
  const ProcessResult rest = Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_.Slice(0, 5, 7)));
  ASSERT_TRUE(Succeeds(rest));
  EXPECT_TRUE(IsClose(FramesOfCsv(rest.out), expected_.y.Slice(0, 5, 7)));
}

TEST_F(StreamCommand, AnEmptySequenceChangesNothing) {
  ASSERT_TRUE(Succeeds(Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_))));
  const std::string empty = Save("x.npz", {{"x", x_.Slice(0, 0, 0)}});
  const NamedTensors outputs = Outputs({"stream", "gru", "--input", empty, "--session", "a"});
  EXPECT_EQ(Named(outputs, "y").Describe(), "float32 [0,1,5]");
  EXPECT_TRUE(IsClose(Named(outputs, "hn"), expected_.hn));
  EXPECT_EQ(Position("a"), 12);
}

TEST_F(StreamCommand, AnswersEachRowBeforeTheNextIsWrittenAndOutlivesACut) {
  Relay relay(server.address());
  Process command(CommandLine({"stream", "gru", "--session", "a"}, relay.address()));
  command.Write("a,b,c\r\n");
  for (int64_t frame = 0; frame < x_.size(0); ++frame) {
    if (frame % 4 == 3) relay.Cut();
    command.Write(CsvRows(x_.Slice(0, frame, 1)));
    ASSERT_TRUE(IsClose(FramesOfCsv(command.ReadLine()), expected_.y.Slice(0, frame, 1)));
  }
  EXPECT_TRUE(Succeeds(command.Finish()));
}

TEST_F(StreamCommand, ReadsStdinInChunksAndIntoAFile) {
  const std::string rows = CsvRows(x_);
  EXPECT_TRUE(
      IsClose(FramesOfCsv(Gruve({"stream", "gru", "--chunk", "5"}, rows).out), expected_.y));
  ASSERT_TRUE(Succeeds(Gruve({"stream", "gru", "--input", "-", "--output", Path("y.npz")}, rows)));
  EXPECT_TRUE(IsClose(Named(Must(FromFile(Path("y.npz"))), "y"), expected_.y));
}

TEST_F(StreamCommand, SaysWhereTheSessionStandsAfterABadRow) {
  ASSERT_OK(client_.OpenSession("gru", "a"));
  int position = 0;
  for (const char* bad : {"1,inf,3\n", "1,2\n", "1,2,1e39\n"}) {
    const ProcessResult result = Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_) + bad);
    position += 12;
    EXPECT_TRUE(FailsWith(result, "stands at position " + std::to_string(position)));
    EXPECT_EQ(FramesOfCsv(result.out).size(0), 12);
  }
}

TEST_F(StreamCommand, WritesWhatWasAnsweredBeforeABadRow) {
  ASSERT_OK(client_.OpenSession("gru", "a"));
  const Words words = {"stream",  "gru", "--session", "a",
                       "--chunk", "5",   "--output",  Path("y.npz")};
  EXPECT_TRUE(FailsWith(Gruve(words, CsvRows(x_) + "1,x,3\n"), "position 12; the outputs so far"));
  EXPECT_TRUE(IsClose(Named(Must(FromFile(Path("y.npz"))), "y"), expected_.y));
}

TEST_F(StreamCommand, SaysWhatWasConfirmedWhenTheServerIsGone) {
  ASSERT_OK(client_.OpenSession("gru", "a"));
  Relay relay(server.address());
  Process command(
      CommandLine({"stream", "gru", "--session", "a", "--timeout", "2"}, relay.address()));
  command.Write("1,2,3\n");
  command.ReadLine();
  relay.Cut(Relay::Mode::kRefuse);
  command.Write("4,5,6\n");
  EXPECT_TRUE(FailsWith(command.Finish(), "last confirmed at position 1"));
}

TEST_F(StreamCommand, AKilledCommandLeavesNoSession) {
  Process command(CommandLine({"stream", "gru"}, server.address()));
  command.Write("1,2,3\n");
  command.ReadLine();
  ASSERT_EQ(Must(client_.ListSessions()).size(), 1);
  command.Signal(SIGKILL);
  EXPECT_TRUE(Eventually([&] { return Must(client_.ListSessions()).empty(); }));
}

}  // namespace
}  // namespace gruve
