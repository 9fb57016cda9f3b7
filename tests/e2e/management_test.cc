// The subcommands other than infer and stream, and the sample clients.

#include <nlohmann/json.hpp>

#include "command.h"
#include "gruve/client_testing/relay.h"
#include "gruve/io/npy.h"

namespace gruve {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST_F(CommandTest, LoadsListsAndUnloadsModels) {
  const SmallGru other(2);
  ASSERT_TRUE(Succeeds(Gruve({"load", "other", "--weights", Save("w.npz", other.weights())})));
  EXPECT_THAT(Gruve({"models"}).out, ContainsRegex("\ngru .* 150 +yes.*\nother "));
  EXPECT_TRUE(
      IsClose(FramesOfCsv(Gruve({"stream", "other"}, CsvRows(x_)).out), other.Expect(x_).y));
  ASSERT_TRUE(Succeeds(Gruve({"unload", "other"})));
  EXPECT_THAT(Gruve({"models"}).out, Not(HasSubstr("other")));
}

TEST_F(CommandTest, InspectsAModelOrWithoutAServerItsFile) {
  const auto description =
      AllOf(ContainsRegex("Parameters +150"), ContainsRegex("Streams +yes"),
            ContainsRegex("x +float32 +.time,batch,3. +time axis 0"), HasSubstr("20 bytes"),
            ContainsRegex("input 3 +hidden 5 +forward +reset after +engine"));
  EXPECT_THAT(Gruve({"inspect", "gru"}).out, description);
  const DeadAddress dead;
  const CommandRunner alone(dead.address());
  EXPECT_THAT(alone.Gruve({"inspect", folder.path() / "gru.npz"}).out, description);
  EXPECT_TRUE(FailsWith(alone.Gruve({"inspect", SaveText("bad.onnx", "not a model")}), "bad.onnx"));
  EXPECT_TRUE(FailsWith(alone.Gruve({"inspect", folder.path()}), "has no model.onnx"));
  EXPECT_TRUE(FailsWith(alone.Gruve({"inspect", "absent.onnx"}), "no file \"absent.onnx\""));
}

TEST(Command, ShowsWhyAModelFailedToLoad) {
  const TempDir models;
  models.Write("broken.onnx", "not a model");
  const ServerProcess server(models.path());
  const CommandRunner runner(server.address());
  EXPECT_THAT(runner.Gruve({"models"}).out, ContainsRegex("broken .*failed to load"));
  for (const char* subcommand : {"inspect", "stream", "bench"}) {
    EXPECT_TRUE(FailsWith(runner.Gruve({subcommand, "broken"}), "failed to load"));
  }
}

TEST(Command, ShowsAModelAsStaleIfItsNewestFilesFailedToLoad) {
  const TempDir models;
  const std::string weights = Must(ToNpz(SmallGru(1).weights()));
  models.Write("fresh.npz", weights);
  models.Write("old/1/model.npz", weights);
  models.Write("old/2/model.tflite", "bytes");
  const ServerProcess server(models.path());
  const std::string list = CommandRunner(server.address()).Gruve({"models"}).out;
  EXPECT_THAT(list, ContainsRegex("\nold +1 +npz .* stale: .*version 2.*TensorFlow Lite"));
  EXPECT_THAT(list.substr(0, list.find("\nold")), Not(HasSubstr("stale")));
}

TEST_F(CommandTest, ManagesSessions) {
  const std::string rest = CsvRows(x_.Slice(0, 8, 4));
  const auto continues = [&](const std::string& id) {
    return IsClose(FramesOfCsv(Gruve({"stream", "gru", "--session", id}, rest).out),
                   expected_.y.Slice(0, 8, 4));
  };
  EXPECT_EQ(Gruve({"sessions", "open", "gru", "a"}).out, "a\n");
  EXPECT_TRUE(FailsWith(Gruve({"sessions", "open", "gru", "a"}), "\"a\""));
  ASSERT_TRUE(Succeeds(Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_.Slice(0, 0, 8)))));
  EXPECT_THAT(Gruve({"sessions"}).out, ContainsRegex("\ngru +a +8 +20 "));
  EXPECT_THAT(Gruve({"sessions", "show", "gru", "a"}).out, ContainsRegex("Position +8\n"));

  const std::string state = Path("state.npz");
  ASSERT_TRUE(Succeeds(Gruve({"sessions", "state", "gru", "a", "--output", state})));
  EXPECT_EQ(Gruve({"sessions", "fork", "gru", "a", "b"}).out, "b\n");
  EXPECT_TRUE(continues("b"));
  ASSERT_TRUE(Succeeds(Gruve({"sessions", "open", "gru", "c", "--state", state})));
  EXPECT_TRUE(continues("c"));
  ASSERT_TRUE(Succeeds(Gruve({"sessions", "reset", "gru", "a"})));
  EXPECT_EQ(Position("a"), 0);
  ASSERT_TRUE(Succeeds(Gruve({"sessions", "set-state", "gru", "a", "--state", state})));
  EXPECT_TRUE(continues("a"));

  EXPECT_TRUE(FailsWith(Gruve({"sessions", "close", "gru", "a", "b", "nobody"}), "nobody"));
  EXPECT_THAT(Gruve({"sessions", "list", "gru"}).out, ContainsRegex("SECONDS\ngru +c [^\n]*\n$"));
}

TEST_F(CommandTest, TakesASessionIdThatSpellsASubcommand) {
  EXPECT_EQ(Gruve({"sessions", "open", "gru", "stream"}).out, "stream\n");
  EXPECT_TRUE(Succeeds(Gruve({"sessions", "close", "gru", "stream"})));
}

TEST_F(CommandTest, BenchPrintsOneJsonObjectAndNoProgress) {
  const ProcessResult result = Gruve(
      {"bench", "gru", "--sessions", "20", "--per-message", "8", "--seconds", "0.6", "--json"});
  ASSERT_TRUE(Succeeds(result));
  EXPECT_EQ(result.err, "");
  const auto json = nlohmann::json::parse(result.out);
  EXPECT_GT(json.at("steps_per_second"), 0);
  EXPECT_LE(json.at("p50_us"), json.at("p99_us"));
  EXPECT_EQ(json.at("errors"), 0);
  EXPECT_TRUE(FailsWith(Gruve({"bench", "gru", "--sessions", "-1"}), "--sessions"));
  EXPECT_TRUE(FailsWith(Gruve({"bench", "gru", "--capacity"}), "give --hop"));
  EXPECT_TRUE(FailsWith(Gruve({"bench", "gru", "--connections", "9"}), "too few"));
}

TEST_F(CommandTest, ReachesLoopbackPastAProxySetting) {
  const DeadAddress proxy;
  Process command(CommandLine({"health"}, server.address()),
                  {"grpc_proxy=http://" + proxy.address(), "no_grpc_proxy=", "no_proxy="});
  EXPECT_EQ(command.Finish().out, "serving\n");
}

TEST(Command, FailsInOneLineWithoutAServer) {
  const DeadAddress dead;
  const CommandRunner runner(dead.address());
  for (const Words& words : std::vector<Words>{{"health"},
                                               {"models"},
                                               {"sessions"},
                                               {"inspect", "m"},
                                               {"stream", "m"},
                                               {"bench", "m"}}) {
    EXPECT_TRUE(FailsWith(runner.Gruve(words), "cannot reach a server at " + dead.address()));
  }
  EXPECT_TRUE(FailsWith(runner.Gruve({}), "subcommand"));
  EXPECT_TRUE(FailsWith(runner.Gruve({"infre"}), "\"infre\""));
  EXPECT_TRUE(FailsWith(CommandRunner("http://" + dead.address()).Gruve({"models"}), "HOST:PORT"));
  EXPECT_THAT(runner.Gruve({"stream", "--help"}).out, HasSubstr("--chunk"));
}

TEST_F(CommandTest, TheSampleClientsRun) {
  const ProcessResult infer = RunProcess({ProgramPath("example-infer"), server.address()});
  EXPECT_TRUE(Succeeds(infer));
  EXPECT_THAT(infer.out, HasSubstr("y: float32 [20,1,8]"));
  const ProcessResult stream = RunProcess({ProgramPath("example-stream"), server.address()});
  EXPECT_TRUE(Succeeds(stream));
  EXPECT_THAT(stream.out, AllOf(HasSubstr("position 3"), HasSubstr("1000 sessions")));
}

}  // namespace
}  // namespace gruve
