// gruve sessions export, and import.

#include "absl/strings/str_replace.h"
#include "command.h"

namespace gruve {
namespace {

using testing::HasSubstr;

class TransferCommand : public CommandTest {
 protected:
  // Opens each session, steps it five frames, and returns the text of their export.
  std::string Exported(const Words& ids) {
    for (Session& session : Must(client_.OpenSessions("gru", ids))) {
      EXPECT_OK(session.Step({{"x", x_.Slice(0, 0, 5)}}));
    }
    EXPECT_TRUE(Succeeds(Gruve({"sessions", "export", "--output", Path("all")})));
    return Must(ReadFile(Path("all")));
  }

  ProcessResult Import(const std::string& text, const SmallGruServer& to) const {
    return RunProcess(
        CommandLine({"sessions", "import", SaveText("file", text)}, to.server.address()));
  }

  testing::AssertionResult GoesOn(const SmallGruServer& at, const std::string& id) const {
    Session session = Must(Client(at.server.address()).AttachSession("gru", id));
    if (session.position() != 5) return testing::AssertionFailure() << session.position();
    return IsClose(Named(Must(session.Step({{"x", x_.Slice(0, 5, 7)}})), "y"),
                   expected_.y.Slice(0, 5, 7));
  }

  const SmallGruServer other_;
};

TEST_F(TransferCommand, MovesSessionsWhateverTheirIds) {
  const Words ids = {"a", "two words\n@@end 1 sessions", "küche\\101"};
  const std::string text = Exported(ids);
  const ProcessResult result =
      Import("\xef\xbb\xbf" + absl::StrReplaceAll(text, {{"\n", "\r\n"}}), other_);
  EXPECT_EQ(result.err, "gruve: imported 3 of 3 sessions\n");
  for (const std::string& id : ids) EXPECT_TRUE(GoesOn(other_, id));
  EXPECT_EQ(Position("a"), 5);
  EXPECT_TRUE(FailsWith(Import(text, other_), "imported 0 of 3"));
}

TEST_F(TransferCommand, TakesExportsThatWereJoined) {
  const std::string first = Exported({"a", "b"});
  ASSERT_OK(client_.CloseSessions("gru", {"a", "b"}));
  const std::string second = Exported({"c"});
  EXPECT_TRUE(FailsWith(Import(first + second.substr(0, 40), other_), "cut short"));
  EXPECT_TRUE(
      FailsWith(Import(first.substr(0, first.find("@gru b")) + second, other_), "cut short"));
  EXPECT_TRUE(FailsWith(Import(first + "regards", other_), "line 5 starts with \"regards\""));
  EXPECT_EQ(Import(first + "\xef\xbb\xbf" + second, other_).err,
            "gruve: imported 3 of 3 sessions\n");
  for (const char* id : {"a", "b", "c"}) EXPECT_TRUE(GoesOn(other_, id));
}

TEST_F(TransferCommand, ExportsThoseThatAreNamed) {
  Exported({"a", "b"});
  EXPECT_TRUE(FailsWith(
      Gruve({"sessions", "export", "gru", "b", "nobody", "--output", Path("some")}), "nobody"));
  EXPECT_TRUE(Succeeds(Import(Must(ReadFile(Path("some"))), other_)));
  EXPECT_EQ(Must(Client(other_.server.address()).ListSessions()).size(), 1);
  EXPECT_TRUE(FailsWith(Gruve({"sessions", "export", "gur", "--output", Path("none")}), "gur"));
}

TEST_F(TransferCommand, NamesADamagedRecordAndTakesTheOthers) {
  std::string text = Exported({"a", "b", "c", "d", "e"});
  char& inside = text[text.find("@gru c ") - 20];
  inside = inside == 'A' ? 'B' : 'A';
  text[text.find("@gru e ") - 1] = '\0';
  const ProcessResult result = Import(text, other_);
  EXPECT_TRUE(FailsWith(result, "imported 3 of 5"));
  EXPECT_THAT(result.out, HasSubstr("line 3, session \"b\""));
  EXPECT_THAT(result.out, HasSubstr("line 5, session \"d\""));
  for (const char* id : {"a", "c", "e"}) EXPECT_TRUE(GoesOn(other_, id));
}

TEST_F(TransferCommand, RefusesAFileThatIsCutShortOrOfAnotherKind) {
  const std::string text = Exported({"a", "b"});
  for (const size_t size : {size_t{17}, text.find("@gru b"), text.find("@@end"), text.size() - 3}) {
    EXPECT_TRUE(FailsWith(Import(text.substr(0, size), other_), "cut short"));
  }
  EXPECT_TRUE(FailsWith(Import("", other_), "expected \"gruve-sessions 1\""));
  EXPECT_TRUE(FailsWith(Import("gruve-sessions 2" + text.substr(16), other_), "version 2"));
  EXPECT_TRUE(Must(Client(other_.server.address()).ListSessions()).empty());
  EXPECT_TRUE(FailsWith(Import(text.substr(0, 17) + text.substr(text.find("@gru b")), other_),
                        "has 1 records, but was written with 2"));
}

TEST_F(TransferCommand, RefusesSessionsOfOtherWeights) {
  const std::string text = Exported({"a"});
  const TempDir elsewhere;
  const ServerProcess retrained(SmallGru(2).SaveIn(elsewhere));
  EXPECT_TRUE(FailsWith(
      CommandRunner(retrained.address()).Gruve({"sessions", "import", SaveText("file", text)}),
      "weights"));
}

// The file was exported after the first four frames of examples/digits/data/two.csv.
TEST(TransferFixture, Version1StillOpens) {
  const std::filesystem::path digits = SourceDir() / "examples/digits";
  const ServerProcess server(digits / "models");
  const CommandRunner runner(server.address());
  ASSERT_TRUE(Succeeds(runner.Gruve(
      {"sessions", "import", SourceDir() / "tests/e2e/session_files/version_1.sessions"})));
  const std::string csv = digits / "data/two.csv";
  const Tensor rest = FramesOfCsv(Must(ReadFile(csv))).Slice(0, 4, 4);
  const NamedTensors streamed =
      runner.Outputs({"stream", "digits", "--session", "half a two", "--input",
                      runner.SaveText("rest.csv", CsvRows(rest))});
  const NamedTensors whole = runner.Outputs({"infer", "digits", "--input", csv});
  EXPECT_TRUE(IsClose(streamed[0].tensor, whole[0].tensor.Slice(1, 4, 4)));
}

}  // namespace
}  // namespace gruve
