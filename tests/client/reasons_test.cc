// The reasons of a real server's errors reach the caller, by each way that an error can travel.

#include "gruve/base/error_reasons.h"
#include "gruve/client/client.h"
#include "gruve/client_testing/relay.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/client_testing/steps.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"
#include "gruve/testing/checks.h"
#include "gruve/testing/redis_process.h"

namespace gruve {
namespace {

TEST(Reasons, ComeWithRowErrorsAndTrailers) {
  const SmallGruServer served;
  const Client client(served.server.address());
  const NamedTensors inputs = {{"x", SmallGru::Sequence(1, 1)}};
  Session session = Must(client.OpenSession("gru", "s"));
  ASSERT_OK(session.Close());
  EXPECT_EQ(ReasonOf(session.Step(inputs).status()), kReasonSessionClosed);
  EXPECT_EQ(ReasonOf(session.Reset()), kReasonSessionClosed);
  EXPECT_EQ(ReasonOf(session.Close()), kReasonSessionClosed);
  EXPECT_EQ(ReasonOf(client.CloseSessions("gru", {"s"})), kReasonSessionClosed);
  EXPECT_EQ(ReasonOf(Must(client.ExportSessions("gru", {"s"}))[0].status()), kReasonSessionClosed);
  EXPECT_EQ(ReasonOf(client.AttachSession("gru", "other").status()), "");

  ASSERT_OK(client.OpenSession("gru", "brief", {.idle_timeout = std::chrono::milliseconds(1)}));
  EXPECT_TRUE(Eventually([&] { return Must(client.ListSessions()).empty(); }));
  EXPECT_EQ(ReasonOf(client.AttachSession("gru", "brief").status()), kReasonSessionExpired);
}

TEST(Reasons, SayThatAServerIsOverloadedAndAStepWaitsForIt) {
  const SmallGruServer served({"--max-streams", "1"});
  const NamedTensors inputs = {{"x", SmallGru::Sequence(1, 1)}};
  const Client client(served.server.address(), {.resume_timeout = std::chrono::milliseconds(50)});
  Session session = Must(client.OpenSession("gru"));
  // By this answer, the server has freed the place of the call before it.
  ASSERT_OK(client.CheckHealth());

  std::unique_ptr<StepStream> holder = Must(client.OpenStepStream());
  holder->Send({});
  v1::StreamResponse response;
  ASSERT_TRUE(
      Must(holder->Receive(response, std::chrono::steady_clock::now() + std::chrono::minutes(1))));
  EXPECT_EQ(ReasonOf(client.Infer("gru", inputs).status()), kReasonOverloaded);
  const absl::Status refused = session.Step(inputs).status();
  EXPECT_ERROR(refused, kResourceExhausted, "the step was not taken within 0.05 s");
  EXPECT_EQ(ReasonOf(refused), kReasonOverloaded);

  holder.reset();
  EXPECT_TRUE(Eventually([&] { return session.Step(inputs).ok(); }));
  EXPECT_EQ(session.position(), 1);
}

TEST(Reasons, SayThatASharedStoreLacksASessionEvenIfAReplicaIsDown) {
  const RedisProcess redis;
  const SmallGruServer served({"--state", redis.url()});
  const DeadAddress dead;
  const Client client(served.server.address() + "," + dead.address());
  EXPECT_EQ(ReasonOf(client.AttachSession("gru", "new").status()), kReasonUnknownToStore);
}

TEST(Reasons, AreAbsentFromAStatusOfOnlyACodeAndAMessage) {
  EXPECT_EQ(StatusFromProto(8, "full; try again"), absl::ResourceExhaustedError("full; try again"));
}

}  // namespace
}  // namespace gruve
