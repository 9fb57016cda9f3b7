#include "gruve/client/client.h"

#include <thread>

#include "gruve/client/internal/address.h"
#include "gruve/client_testing/relay.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/tensor/make.h"
#include "gruve/testing/checks.h"

namespace gruve {
namespace {

class ClientTest : public testing::Test, public SmallGruServer {
 protected:
  const Client client_{server.address()};
};

TEST_F(ClientTest, InfersOutputsAndOnRequestFinalStates) {
  const Tensor x = SmallGru::Sequence(9, 1, 2);
  const SmallGru::Outputs expected = model.Expect(x);
  const InferResult plain = Must(client_.Infer("gru", {{"", x}}));
  EXPECT_TRUE(IsClose(Named(plain.outputs, "y"), expected.y));
  EXPECT_TRUE(plain.final_states.empty());

  const InferResult full = Must(client_.Infer("gru", {{"x", x}}, {.return_final_states = true}));
  const std::string name = Must(client_.DescribeModel("gru")).grus(0).name();
  EXPECT_TRUE(IsClose(Named(full.final_states, name), expected.hn));
}

TEST_F(ClientTest, LoadsListsAndUnloadsModels) {
  const SmallGru other(2);
  ASSERT_OK(client_.LoadModel("other", other.weights()));
  const std::vector<v1::ModelInfo> models = Must(client_.ListModels());
  ASSERT_EQ(models.size(), 2);
  EXPECT_EQ(models[1].name(), "other");
  const Tensor x = SmallGru::Sequence(4, 1);
  EXPECT_TRUE(
      IsClose(Named(Must(client_.Infer("other", {{"x", x}})).outputs, "y"), other.Expect(x).y));

  EXPECT_FALSE(Must(client_.LoadModel("before", other.weights(), {.reset_before = true}))
                   .grus(0)
                   .reset_after());
  ASSERT_OK(client_.UnloadModel("other"));
  EXPECT_ERROR(client_.DescribeModel("other"), kNotFound, "other");
}

TEST_F(ClientTest, TakesMessagesAboveGrpcsDefaultLimit) {
  const Tensor x = SmallGru::Sequence(2, 1, 200000);
  const Tensor y = Named(Must(client_.Infer("gru", {{"x", x}})).outputs, "y");
  ASSERT_GT(x.byte_count(), 4 << 20);
  EXPECT_TRUE(IsClose(y.Slice(1, 199990, 10), model.Expect(x.Slice(1, 199990, 10)).y));
}

TEST_F(ClientTest, ServesManyThreadsAtOnce) {
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      const Tensor x = SmallGru::Sequence(6, thread);
      for (int call = 0; call < 20; ++call) {
        const absl::StatusOr<InferResult> result = client_.Infer("gru", {{"x", x}});
        ASSERT_OK(result);
        EXPECT_TRUE(IsClose(result->outputs[0].tensor, model.Expect(x).y));
      }
    });
  }
}

TEST_F(ClientTest, PassesOnTheServersErrors) {
  EXPECT_ERROR(client_.Infer("gru", {{"x", Must(Zeros({2, 1, 4}))}}), kInvalidArgument, "[2,1,4]");
  EXPECT_OK(client_.CheckHealth());
}

TEST_F(ClientTest, ReconnectsWhenTheServerIsBack) {
  Relay relay(server.address());
  const Client client(relay.address());
  ASSERT_OK(client.CheckHealth());
  relay.Cut();
  EXPECT_OK(client.CheckHealth());
  relay.Cut(Relay::Mode::kRefuse);
  EXPECT_ERROR(client.CheckHealth(), kUnavailable, relay.address());
  relay.SetMode(Relay::Mode::kPass);
  EXPECT_OK(client.CheckHealth());
}

TEST_F(ClientTest, GivesUpAtItsTimeout) {
  Relay relay(server.address());
  relay.SetMode(Relay::Mode::kLoseAnswers);
  const Client client(relay.address(), {.timeout = std::chrono::milliseconds(50)});
  EXPECT_ERROR(client.ListModels(), kDeadlineExceeded, "did not answer within 0.05 s");
}

TEST(ClientWithoutServer, NamesTheAddress) {
  const DeadAddress dead;
  const Client client(dead.address());
  const std::string cause = "cannot reach a server at " + dead.address() + ": Connection refused";
  EXPECT_EQ(client.ListModels().status(), absl::UnavailableError(cause));
  EXPECT_ERROR(client.OpenSession("gru", "", {.close_with_connection = true}), kUnavailable, cause);
}

TEST(Address, IsHostAndPort) {
  for (const char* good : {"127.0.0.1:8001", "[::1]:1", "gruve-0.my_zone:65535"}) {
    EXPECT_OK(internal::ResolveEndpoints(good));
  }
  for (const char* bad : {"", "localhost", ":8001", "localhost:", "localhost:0", "localhost:65536",
                          "http://localhost:8001", "::1:8001", "localhost:+1"}) {
    EXPECT_ERROR(internal::ResolveEndpoints(bad), kInvalidArgument, "HOST:PORT") << bad;
  }
}

TEST(Address, IsAListOrAName) {
  const auto listed = Must(internal::ResolveEndpoints("a:1, b:2 ,a:1,dns:///127.0.0.1:3"));
  ASSERT_EQ(listed.size(), 3);
  EXPECT_EQ(listed[1].address, "b:2");
  EXPECT_EQ(listed[2].address, "127.0.0.1:3");
  EXPECT_EQ(Must(internal::ResolveEndpoints("dns:///[::1]:4"))[0].address, "[::1]:4");
  const auto named = Must(internal::ResolveEndpoints("dns:///localhost:5"));
  EXPECT_EQ(named[0].name, "localhost");
  EXPECT_TRUE(named[0].address == "127.0.0.1:5" || named[0].address == "[::1]:5");
  for (const char* bad : {"a:1,", "a:1;b:2", "a:1 b:2", "dns:///a", "dns://a:1"}) {
    EXPECT_ERROR(Client(bad).CheckHealth(), kInvalidArgument, "HOST:PORT") << bad;
  }
}

// The scores are from a separate implementation, in Python.
TEST(Address, HasTheScoresOfOtherClients) {
  using internal::PlacementScore;
  EXPECT_EQ(PlacementScore("127.0.0.1:8001", "vad", "kitchen"), 0x5a6f1e5e4f5e1276);
  EXPECT_EQ(PlacementScore("127.0.0.1:8002", "vad", "kitchen"), 0x6a3f1a524ef7927f);
  EXPECT_EQ(PlacementScore("[::1]:8001", "gru", ""), 0x381790b142b5e7d4);
  EXPECT_EQ(PlacementScore("gruve-0.gruve:8001", "vad", "küche"), 0xb071296c67c8303a);
}

TEST(Address, CanBeGivenInEachWayThatProgramsDo) {
  const std::chrono::seconds second(1);
  for (const Client& client : {Client("x"), Client{"x"}, Client("x", {second, second}),
                               Client(std::string("x"), {.resume_timeout = second})}) {
    EXPECT_ERROR(client.CheckHealth(), kInvalidArgument, "\"x\"");
  }
}

TEST(Address, KnowsLoopback) {
  for (const char* near : {"127.0.0.1:1", "127.8.9.1:1", "LocalHost:1", "[::1]:1", "0.0.0.0:1"}) {
    EXPECT_TRUE(internal::IsLoopback(near)) << near;
  }
  EXPECT_FALSE(internal::IsLoopback("127.example:1"));
  EXPECT_FALSE(internal::IsLoopback("192.0.2.1:1"));
}

}  // namespace
}  // namespace gruve
