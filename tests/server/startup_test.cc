#include <algorithm>
#include <map>

#include "gmock/gmock.h"
#include "gruve/client/client.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/io/npy.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

TEST(Startup, FindsEachLayoutAndReportsWhatFails) {
  const std::string weights = Must(ToNpz(SmallGru(1).weights()));
  const SmallGru newest(2);
  const TempDir folder;
  for (const char* name :
       {"flat.npz", "named/model.npz", "versioned/9/model.npz", "twice.npz", "twice/model.npz",
        ".hidden.npz", "named/other.npz", "notes.txt", "flat.pt"}) {
    folder.Write(name, weights);
  }
  folder.Write("versioned/10/model.npz", Must(ToNpz(newest.weights())));
  folder.Write("cut.npz", weights.substr(0, weights.size() / 2));
  folder.Write("junk.onnx", "not a model");
  const ServerProcess server(folder.path());
  const Client client(server.address());

  std::map<std::string, std::string> found;
  for (const v1::ModelInfo& info : Must(client.ListModels())) {
    found[info.name()] = info.error().empty() ? std::to_string(info.version()) : info.error();
  }
  using ::testing::HasSubstr;
  using ::testing::Pair;
  EXPECT_THAT(found, ::testing::ElementsAre(
                         Pair("cut", HasSubstr("truncated")), Pair("flat", "1"),
                         Pair("junk", HasSubstr("not an ONNX file")), Pair("named", "1"),
                         Pair("twice", HasSubstr("claim that name")), Pair("versioned", "10")));
  const Tensor x = SmallGru::Sequence(3, 1);
  EXPECT_TRUE(
      IsClose(Must(client.Infer("versioned", {{"x", x}})).outputs[0].tensor, newest.Expect(x).y));
  EXPECT_ERROR(client.Infer("junk", {{"x", x}}), kFailedPrecondition, "failed to load");
}

TEST(Startup, FailsInOneLineThatNamesTheCause) {
  const SmallGruServer running;
  const TempDir empty;
  const auto expect_failure = [&](std::vector<std::string> flags, const std::string& cause) {
    flags.insert(flags.begin(), ProgramPath("gruve-server"));
    const ProcessResult result = RunProcess(flags);
    EXPECT_NE(result.exit_code, 0);
    const std::string last = result.err.substr(result.err.find("gruve-server: "));
    EXPECT_THAT(last, ::testing::HasSubstr(cause));
    EXPECT_EQ(std::ranges::count(last, '\n'), 1) << result;
  };
  expect_failure({}, "--models");
  expect_failure({"--models", empty.path() / "absent"}, "No such file");
  expect_failure({"--models", empty.path(), "--listen", running.server.address()}, "cannot listen");
  expect_failure({"--models", empty.path(), "--listen", "127.0.0.1:70000"}, "HOST:PORT");
  expect_failure({"--models", empty.path(), "--engine", "gpu"}, "gpu");
  expect_failure({"--models", empty.Write("cut.onnx", "\x08")}, "truncated");
}

TEST(Startup, TakesTheCapOnSessionsFromItsFlags) {
  const SmallGruServer capped({"--max-sessions", "1"});
  const Client client(capped.server.address());
  const Session only = Must(client.OpenSession("gru"));
  EXPECT_ERROR(client.OpenSession("gru"), kResourceExhausted, "limit of 1 sessions");
}

}  // namespace
}  // namespace gruve
