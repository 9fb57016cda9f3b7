// Streams that outlive their server, through the command.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "command.h"
#include "gruve/client_testing/replica.h"
#include "gruve/testing/redis_process.h"
#include "shared_case.h"

namespace gruve {
namespace {

using testing::HasSubstr;

// Between them they have each kind of cell, of state and of file.
constexpr const char* kRestartCases[] = {"keras-stack",
                                         "real-gtcrn",
                                         "real-rnnoise",
                                         "torch-causal-conv",
                                         "torch-explicit-state",
                                         "torch-regressor",
                                         "weights-stack",
                                         "../field-cases/keras-lstm",
                                         "../field-cases/lstm-two-states",
                                         "../field-cases/pt-checkpoint",
                                         "../field-cases/torch-rnn"};

// Streams one half of each case through the session "s".
void ExpectHalf(const std::string& address, bool second) {
  const CommandRunner runner(address);
  for (const char* path : kRestartCases) {
    SCOPED_TRACE(path);
    const SharedCase c(path);
    const std::string name = c.folder.filename();
    const int64_t start = second ? c.frames / 2 : 0;
    const int64_t count = second ? c.frames - start : c.frames / 2;
    ASSERT_GT(count, 0);
    NamedTensors expected = c.Cut(c.expected, start, count);
    std::erase_if(expected,
                  [&](auto& named) { return !second && !c.time_axes.contains(named.name); });
    const std::string part = runner.Save("part.npz", c.Cut(c.inputs, start, count));
    c.ExpectClose(
        runner.Outputs({"stream", name, "--input", part, "--session", "s", "--chunk", "3"}),
        expected);
  }
}

class RestartedCases : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_SHARED("cases");
    SKIP_WITHOUT_SHARED("field-cases");
    for (const char* path : kRestartCases) {
      const std::filesystem::path folder = std::filesystem::absolute(SharedDir() / "cases" / path);
      std::filesystem::create_directory_symlink(folder, models_.path() / folder.filename());
    }
  }

  void ExpectToGoOnAfterRestart(const std::string& state) {
    ReplicaProcess replica(models_.path(), {"--state", state});
    ExpectHalf(replica.address(), /*second=*/false);
    replica.Stop();
    replica.Start();
    ExpectHalf(replica.address(), /*second=*/true);
  }

  const TempDir models_;
};

TEST_F(RestartedCases, GoOnFromAFolder) {
  const TempDir state;
  ExpectToGoOnAfterRestart(state.path());
}

TEST_F(RestartedCases, GoOnFromRedis) {
  const RedisProcess redis;
  ExpectToGoOnAfterRestart(redis.url());
}

TEST_F(RestartedCases, GoOnAtAnotherReplica) {
  const RedisProcess redis;
  ReplicaProcess first(models_.path(), {"--state", redis.url()});
  const ReplicaProcess second(models_.path(), {"--state", redis.url()});
  ExpectHalf(first.address(), /*second=*/false);
  first.Stop();
  ExpectHalf(first.address() + "," + second.address(), /*second=*/true);
}

TEST(LostWeights, TheCommandSaysHowToStartAfresh) {
  const TempDir models;
  const RedisProcess redis;
  ReplicaProcess replica(SmallGru(1).SaveIn(models), {"--state", redis.url()});
  const CommandRunner runner(replica.address());
  const Words stream = {"stream", "gru", "--session", "s"};
  const std::string rows = CsvRows(SmallGru::Sequence(2, 1));
  ASSERT_EQ(runner.Gruve(stream, rows).exit_code, 0);
  replica.Stop();
  SmallGru(2).SaveIn(models);
  ASSERT_EQ(redis.Command({"DEL", redis.Command({"KEYS", "gruve:model:*"})}), "1");
  replica.Start();
  EXPECT_TRUE(FailsWith(runner.Gruve(stream, rows),
                        "run: gruve sessions close gru s && gruve sessions open gru s"));
  ASSERT_TRUE(Succeeds(runner.Gruve({"sessions", "close", "gru", "s"})));
  ASSERT_TRUE(Succeeds(runner.Gruve({"sessions", "open", "gru", "s"})));
  EXPECT_TRUE(Succeeds(runner.Gruve(stream, rows)));
}

TEST(Examples, ResumeGoesOnAfterItsServerIsKilled) {
  const TempDir state;
  ReplicaProcess replica(SourceDir() / "examples/digits/models", {"--state", state.path()});
  const Words words = {ProgramPath("example-resume"), replica.address()};
  EXPECT_EQ(RunProcess(words).out, "left at position 8\n");
  replica.Kill();
  replica.Start();
  EXPECT_EQ(RunProcess(words).out, "left at position 16\n");
}

class StoredStream : public testing::Test {
 protected:
  void ExpectAnswer(Process& command, int64_t frame) const {
    ASSERT_TRUE(IsClose(FramesOfCsv(command.ReadLine()), y_.Slice(0, frame, 1))) << frame;
  }

  const SmallGru model_;
  const TempDir folder_;
  RedisProcess redis_;
  // Nothing is saved unless the command asks for it.
  ReplicaProcess replica_{model_.SaveIn(folder_),
                          {"--state", redis_.url(), "--checkpoint-interval", "3600"}};
  const CommandRunner runner_{replica_.address()};
  const Tensor x_ = SmallGru::Sequence(12, 5);
  const Tensor y_ = model_.Expect(x_).y;
};

TEST_F(StoredStream, IsDurableWhenTheCommandEnds) {
  ASSERT_TRUE(Succeeds(runner_.Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_))));
  EXPECT_TRUE(FailsWith(runner_.Gruve({"stream", "gru", "--session", "a"}, CsvRows(x_) + "1,x,3\n"),
                        "stands at position 24"));
  replica_.Kill();
  replica_.Start();
  EXPECT_THAT(runner_.Gruve({"sessions", "show", "gru", "a"}).out, HasSubstr("position 24"));
}

TEST_F(StoredStream, OutlivesAKilledServer) {
  Process command(CommandLine({"stream", "gru", "--session", "a"}, replica_.address()));
  for (int64_t frame = 0; frame < 12; ++frame) {
    if (frame % 5 == 4) replica_.Kill();
    command.Write(CsvRows(x_.Slice(0, frame, 1)));
    if (frame % 5 == 4) replica_.Start();
    ExpectAnswer(command, frame);
  }
  const ProcessResult result = command.Finish();
  EXPECT_TRUE(Succeeds(result));
  EXPECT_EQ(FramesOfCsv(result.out).size(0), 12);
}

TEST_F(StoredStream, StepsUntilItsBufferIsFullAndThenWaitsForTheStore) {
  // Four steps, of 12 bytes and 64.
  Process command(CommandLine({"stream", "gru", "--session", "a", "--replay-bytes", "304"},
                              replica_.address()));
  command.Write(CsvRows(x_.Slice(0, 0, 1)));
  ExpectAnswer(command, 0);
  EXPECT_THAT(command.ReadLine(Process::kErr), HasSubstr("opened a new session"));
  redis_.Kill();
  command.Write(CsvRows(x_.Slice(0, 1, 11)));
  EXPECT_THAT(command.ReadLine(Process::kErr), HasSubstr("replay buffer of session \"a\" is full"));
  EXPECT_LE(std::ranges::count(command.Written(Process::kOut), '\n'), 4);
  for (int64_t frame = 1; frame < 4; ++frame) ExpectAnswer(command, frame);
  redis_.Start();
  const ProcessResult result = command.Finish();
  EXPECT_TRUE(Succeeds(result));
  EXPECT_TRUE(IsClose(FramesOfCsv(result.out), y_));
}

TEST_F(StoredStream, FailsIfItCannotLeaveTheSessionDurable) {
  Process command(
      CommandLine({"stream", "gru", "--session", "a", "--timeout", "2"}, replica_.address()));
  command.Write(CsvRows(x_));
  for (int64_t frame = 0; frame < 12; ++frame) ExpectAnswer(command, frame);
  redis_.Kill();
  const ProcessResult result = command.Finish();
  EXPECT_EQ(result.exit_code, 1);
  EXPECT_THAT(result.err, HasSubstr("confirmed at position 12, and is durable up to 0"));
}

TEST_F(StoredStream, BenchReportsTheDurableLag) {
  const ProcessResult result =
      runner_.Gruve({"bench", "gru", "--sessions", "8", "--seconds", "0.1", "--json"});
  ASSERT_TRUE(Succeeds(result));
  const auto json = nlohmann::json::parse(result.out);
  EXPECT_EQ(json.at("durable_lag_max_frames"), json.at("steps").get<int64_t>() / 8 + 1);
}

}  // namespace
}  // namespace gruve
