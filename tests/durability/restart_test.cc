// Real servers on each real store.

#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <optional>

#include "calls.h"
#include "gmock/gmock.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/client_testing/steps.h"
#include "gruve/testing/redis_process.h"

namespace gruve {
namespace {

using ::testing::HasSubstr;

std::string MetricsOf(const ServerProcess& server) {
  const std::string& address = server.http_address();
  const sockaddr_in place = {
      AF_INET, htons(std::stoi(address.substr(address.rfind(':') + 1))), {htonl(INADDR_LOOPBACK)}};
  const int connection = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&place), sizeof(place)), 0);
  const std::string request = "GET /metrics HTTP/1.0\r\n\r\n";
  EXPECT_EQ(write(connection, request.data(), request.size()), std::ssize(request));
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = read(connection, buffer.data(), buffer.size())) > 0;) {
    text.append(buffer.data(), count);
  }
  close(connection);
  return text;
}

class Restarts : public ::testing::TestWithParam<std::string> {
 protected:
  Restarts() {
    model_.SaveIn(models_);
    if (GetParam() == "redis") redis_.emplace();
  }

  std::unique_ptr<ServerProcess> Start(std::vector<std::string> flags = {},
                                       const std::string& interval = "1000") const {
    flags.insert(flags.end(), {"--state", redis_ ? redis_->url() : state_.path().string(),
                               "--checkpoint-interval", interval, "--http-listen", "127.0.0.1:0"});
    return std::make_unique<ServerProcess>(models_.path(), flags);
  }

  void SetFull(ServerProcess& server, bool is_full) {
    if (redis_) {
      redis_->Command({"CONFIG", "SET", "maxmemory", is_full ? "1" : "0"});
      return;
    }
    rlimit limit = {};
    getrlimit(RLIMIT_FSIZE, &limit);
    if (is_full) limit.rlim_cur = 1;
    ASSERT_EQ(prlimit(server.process().pid(), RLIMIT_FSIZE, &limit, nullptr), 0);
  }

  const SmallGru model_;
  const TempDir models_;
  const TempDir state_;
  std::optional<RedisProcess> redis_;
  const Tensor x_ = SmallGru::Sequence(20, 1);
  RawStream stream_ = {"mic 7", x_, model_.Expect(x_).y};
};

TEST_P(Restarts, AStreamGoesOnAfterSigterm) {
  auto server = Start();
  ASSERT_OK(stream_.Open(*server));
  ASSERT_TRUE(stream_.Continues(*server, 0, 10));
  ASSERT_EQ(server->Stop().exit_code, 0);
  server = Start();
  EXPECT_TRUE(stream_.Continues(*server, 0, 10));
  EXPECT_TRUE(stream_.Continues(*server, 10, 10));
}

TEST_P(Restarts, AStreamGoesOnFromItsDurablePositionAfterAKill) {
  auto server = Start({}, "0.02");
  ASSERT_OK(stream_.Open(*server));
  ASSERT_TRUE(stream_.Continues(*server, 0, 5));
  ASSERT_TRUE(Eventually([&] { return stream_.Step(*server, 0, 5).durable_positions(0) == 5; }));
  server->Kill();
  server = Start();
  EXPECT_EQ(stream_.Step(*server, 5, 5).durable_positions(0), 5);
  server->Kill();
  server = Start();
  const v1::StepResponse ahead = stream_.Step(*server, 10, 5);
  EXPECT_ERROR(RowStatus(ahead), kOutOfRange, "is at position 5");
  EXPECT_TRUE(stream_.Continues(*server, 5, 15));
}

TEST_P(Restarts, ASessionKeepsItsVersion) {
  const auto add_version = [&](const SmallGru& model, const std::string& version) {
    std::filesystem::create_directories(models_.path() / "gru" / version);
    std::filesystem::rename(model.SaveIn(models_), models_.path() / "gru" / version / "model.npz");
  };
  add_version(model_, "1");
  auto server = Start();
  ASSERT_OK(stream_.Open(*server));
  server->Stop();
  add_version(SmallGru(2), "2");
  server = Start();
  EXPECT_TRUE(stream_.Continues(*server, 0, 10));
  EXPECT_EQ(Must(stream_.Get(*server)).model_version(), 1);
  server->Stop();
  std::filesystem::remove_all(models_.path() / "gru" / "1");
  EXPECT_TRUE(stream_.Continues(*Start(), 10, 10));
}

TEST_P(Restarts, AFullStoreShowsInTheMetricsAndMakesNothingDurable) {
  const auto server = Start({}, "0.02");
  ASSERT_OK(stream_.Open(*server));
  SetFull(*server, true);
  EXPECT_TRUE(stream_.Continues(*server, 0, 5));
  server->WaitForLog("the state store failed");
  EXPECT_THAT(MetricsOf(*server), HasSubstr("\ngruve_store_up 0\n"));
  EXPECT_THAT(MetricsOf(*server), HasSubstr("\ngruve_store_unsaved_sessions 1\n"));
  EXPECT_ERROR(stream_.Checkpoint(*server), kUnavailable, "state store");
  EXPECT_EQ(stream_.Step(*server, 5, 5).durable_positions(0), 0);
  SetFull(*server, false);
  server->WaitForLog("the state store works again");
  EXPECT_THAT(MetricsOf(*server), HasSubstr("\ngruve_store_up 1\n"));
  EXPECT_EQ(Must(stream_.Get(*server)).durable_position(), 10);
}

TEST_P(Restarts, ADurableStepFailsWhileTheStoreIsFullAndSurvivesAKill) {
  auto server = Start({"--durable-steps"});
  ASSERT_OK(stream_.Open(*server));
  EXPECT_EQ(stream_.Step(*server, 0, 5).durable_positions(0), 5);
  SetFull(*server, true);
  EXPECT_ERROR(RowStatus(stream_.Step(*server, 5, 9)), kUnavailable, "state store");
  EXPECT_EQ(Must(stream_.Get(*server)).position(), 5);
  SetFull(*server, false);
  ASSERT_TRUE(Eventually([&] { return stream_.Continues(*server, 5, 5); }));
  server->Kill();
  EXPECT_TRUE(stream_.Continues(*Start(), 10, 10));
}

TEST_P(Restarts, AnExportedSessionGoesOnWhereItIsImported) {
  const ServerProcess source(models_.path());
  ASSERT_OK(stream_.Open(source));
  ASSERT_TRUE(stream_.Continues(source, 0, 10));
  EXPECT_TRUE(stream_.Step(source, 0, 10).durable_positions().empty());
  EXPECT_ERROR(stream_.Checkpoint(source), kFailedPrecondition, "no state store");
  const auto exported = Must(CallGruve<v1::ExportSessionsResponse>(
      source, "ExportSessions", Naming<v1::ExportSessionsRequest>({"other", stream_.id})));
  EXPECT_ERROR(RowStatus(exported), kNotFound, "\"other\"");
  const std::string& record = exported.records(1);

  auto target = Start();
  const v1::ImportSessionsResponse imported = Import(*target, {record.substr(1), record});
  ASSERT_EQ(imported.errors_size(), 1);
  EXPECT_ERROR(RowStatus(imported), kDataLoss, "damaged");
  target->Kill();
  target = Start();
  EXPECT_ERROR(RowStatus(Import(*target, {record})), kAlreadyExists, "\"mic 7\"");
  EXPECT_TRUE(stream_.Continues(*target, 10, 10));
}

INSTANTIATE_TEST_SUITE_P(Each, Restarts, ::testing::Values("sqlite", "redis"),
                         [](const auto& test) { return test.param; });

using Replicas = Restarts;

TEST_P(Replicas, AStreamGoesOnAtAnotherAfterSigterm) {
  const auto first = Start();
  const auto second = Start();
  ASSERT_OK(stream_.Open(*first));
  ASSERT_TRUE(stream_.Continues(*first, 0, 10));
  ASSERT_EQ(first->Stop().exit_code, 0);
  EXPECT_TRUE(stream_.Continues(*second, 10, 10));
}

TEST_P(Replicas, OneThatWasPausedDoesNoHarmWhenItDrains) {
  const auto first = Start();
  auto second = Start();
  ASSERT_OK(stream_.Open(*first));
  ASSERT_TRUE(stream_.Continues(*first, 0, 5));
  first->Pause();
  ASSERT_TRUE(stream_.Continues(*second, 0, 10));
  second->Stop();
  first->Resume();
  ASSERT_EQ(first->Stop().exit_code, 0);
  EXPECT_TRUE(stream_.Continues(*Start(), 10, 10));
}

TEST_P(Replicas, StepsGoOnThroughARestartOfRedis) {
  auto server = Start({}, "0.02");
  ASSERT_OK(stream_.Open(*server));
  redis_->Kill();
  EXPECT_TRUE(stream_.Continues(*server, 0, 10));
  server->WaitForLog("the state store failed");
  EXPECT_EQ(Must(stream_.Get(*server)).durable_position(), 0);
  redis_->Start();
  server->WaitForLog("the state store works again");
  server->Kill();
  EXPECT_TRUE(stream_.Continues(*Start(), 10, 10));
}

INSTANTIATE_TEST_SUITE_P(On, Replicas, ::testing::Values("redis"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace gruve
