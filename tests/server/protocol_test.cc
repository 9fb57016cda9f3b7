// The wire protocol of a real server, bad requests above all.

#include <csignal>

#include "gmock/gmock.h"
#include "grpc/health/v1/health.pb.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/proto/convert.h"
#include "gruve/testing/checks.h"
#include "messages.h"
#include "raw_client.h"

namespace gruve {
namespace {

using grpc::health::v1::HealthCheckResponse;
using ::testing::HasSubstr;

class Protocol : public ::testing::Test, public SmallGruServer {
 protected:
  explicit Protocol(const std::vector<std::string>& flags = {}) : SmallGruServer(flags) {}

  template <typename Request>
  absl::StatusOr<std::string> Call(const std::string& method, const std::string& text) {
    return Call(method, FromText<Request>(text));
  }
  absl::StatusOr<std::string> Call(const std::string& method,
                                   const google::protobuf::Message& request) {
    return RawUnary(server.address(), "/gruve.v1.Gruve/" + method, request.SerializeAsString());
  }

  // Opens session "a", and returns its first step.
  v1::StepRequest FirstStep(const Tensor& x) {
    const auto opened = FromWire<v1::OpenSessionsResponse>(
        Must(Call<v1::OpenSessionsRequest>("OpenSessions", "model: 'gru' ids: 'a'")));
    auto step = FromText<v1::StepRequest>("model: 'gru' ids: 'a' positions: 0");
    step.add_generations(opened.generations(0));
    EXPECT_OK(TensorsToProto(NamedTensors{{"x", x.View(x.dims().By(1))}}, *step.mutable_inputs()));
    return step;
  }
};

TEST_F(Protocol, NamesWhatIsWrongWithATensorAndKeepsServing) {
  const auto infer = [&](const std::string& tensors) {
    return Call<v1::InferRequest>("Infer", "model: 'gru' inputs {" + tensors + "}");
  };
  const std::string x = "name: 'x' type: DATA_TYPE_FLOAT32 ";
  const std::string good = x + "dims: [1,1,3] data: '000000000000'";
  EXPECT_ERROR(infer(x + "dims: [1,1,3] data: '000'"), kInvalidArgument,
               "3 bytes of data, expected 12");
  EXPECT_ERROR(infer(x + "dims: [1,1,1] data: '0000'"), kInvalidArgument,
               R"(model "gru": input "x" has shape [1,1,1], expected [time,batch,3])");
  EXPECT_ERROR(infer(x + "dims: [4294967296,4294967296,3]"), kInvalidArgument, "overflows");
  EXPECT_ERROR(infer(x + "dims: [-1,-1,3] data: '000000000000'"), kInvalidArgument, "negative");
  EXPECT_ERROR(infer(x + "dims: [1,1,1,1,1,1,1,1,1]"), kInvalidArgument, "9 axes");
  EXPECT_ERROR(infer(x + "dims: [0,1000000000000,3]"), kResourceExhausted, "above the limit");
  EXPECT_ERROR(infer("name: 'x' dims: [1,1,3]"), kInvalidArgument, "type is not set");
  EXPECT_ERROR(infer("name: 'x' type: DATA_TYPE_INT32 dims: [1,1,3] data: '000000000000'"),
               kInvalidArgument, "has type int32, expected float32");
  EXPECT_ERROR(infer("name: 'z\\n' type: DATA_TYPE_FLOAT32 dims: [0]"), kInvalidArgument,
               R"(there is no input "z\x0a")");
  EXPECT_ERROR(
      infer(good + "} inputs { name: 'lengths' type: DATA_TYPE_INT32 dims: 1 data: '\\2\\0\\0\\0'"),
      kInvalidArgument, "length");
  EXPECT_ERROR(Call<v1::InferRequest>("Infer", "model: 'other'"), kNotFound,
               R"(the models are "gru")");
  EXPECT_ERROR(RawUnary(server.address(), "/gruve.v1.Gruve/Infer", "\xff\xff"), kInvalidArgument,
               "not a valid gruve.v1.InferRequest");
  EXPECT_OK(infer(good));
}

TEST_F(Protocol, RefusesAMessageThatParsingWouldInflate) {
  std::string empty_inputs;
  for (int index = 0; index < 600'000; ++index) empty_inputs.append("\x2a\x00", 2);
  EXPECT_ERROR(RawUnary(server.address(), "/gruve.v1.Gruve/Step", empty_inputs), kResourceExhausted,
               "fields");
  v1::InferRequest many_axes;
  many_axes.add_inputs()->mutable_dims()->Resize(5'000'000, 1);
  EXPECT_ERROR(Call("Infer", many_axes), kResourceExhausted, "fields");
}

TEST_F(Protocol, RefusesBadSessionRequests) {
  EXPECT_ERROR(Call<v1::GetSessionRequest>("GetSession", "model: 'gur' id: 'a'"), kNotFound,
               "no model");
  const auto open = [&](const std::string& rest) {
    return Call<v1::OpenSessionsRequest>("OpenSessions", "model: 'gru' " + rest);
  };
  EXPECT_ERROR(open(""), kInvalidArgument, "ids is empty");
  EXPECT_ERROR(open("ids: 'a' close_with_stream: true"), kInvalidArgument,
               "only inside a StreamRequest");
  EXPECT_ERROR(open("ids: 'a' idle_timeout_seconds: nan"), kInvalidArgument,
               "idle_timeout_seconds");
  EXPECT_ERROR(Call<v1::StepRequest>("Step", "model: 'gru' ids: 'a' positions: 0"),
               kInvalidArgument, "1 ids, 0 generations");
  EXPECT_ERROR(Call<v1::ListSessionsRequest>("ListSessions", "page_token: 'x'"), kInvalidArgument,
               "page_token");
  v1::CloseSessionsRequest close;
  for (int index = 0; index <= 1 << 16; ++index) close.add_ids();
  EXPECT_ERROR(Call("CloseSessions", close), kResourceExhausted, "limit of 65536");
}

TEST_F(Protocol, AFailedCallAndAFailedRowCarryTheirReason) {
  const v1::StepRequest step = FirstStep(SmallGru::Sequence(1, 1));
  const auto close = [&] {
    return FromWire<v1::CloseSessionsResponse>(
        Must(Call<v1::CloseSessionsRequest>("CloseSessions", "model: 'gru' ids: 'a'")));
  };
  ASSERT_EQ(close().errors_size(), 0);
  EXPECT_EQ(close().errors().at(0).reason(), "SESSION_CLOSED");
  EXPECT_EQ(FromWire<v1::StepResponse>(Must(Call("Step", step))).errors().at(0).reason(),
            "SESSION_CLOSED");

  for (const auto& [id, reason] : {std::pair("a", "SESSION_CLOSED"), {"never", ""}}) {
    auto request = FromText<v1::GetSessionRequest>("model: 'gru'");
    request.set_id(id);
    RawCall call(server.address(), "/gruve.v1.Gruve/GetSession");
    ASSERT_TRUE(call.Write(request.SerializeAsString()));
    EXPECT_FALSE(call.Finish().ok());
    EXPECT_EQ(call.Trailer("gruve-reason"), reason);
  }
}

class SmallBudget : public Protocol {
 protected:
  SmallBudget() : Protocol({"--max-queued-mib", "4"}) {}
};

TEST_F(SmallBudget, AnErrorOnAStreamCarriesItsReason) {
  // The reply to this step is never read, so it keeps half of the budget.
  v1::StreamRequest request;
  *request.mutable_step() = FirstStep(SmallGru::Sequence(100'000, 1));
  RawCall deaf(server.address(), "/gruve.v1.Gruve/Stream");
  ASSERT_TRUE(deaf.Write(request.SerializeAsString()));
  const auto position = [&] {
    return FromWire<v1::SessionInfo>(
               Must(Call<v1::GetSessionRequest>("GetSession", "model: 'gru' id: 'a'")))
        .position();
  };
  for (int attempt = 0; position() == 0; ++attempt) ASSERT_LT(attempt, 10'000);

  request.mutable_step()->mutable_inputs(0)->mutable_data()->resize(3 << 20);
  RawCall stream(server.address(), "/gruve.v1.Gruve/Stream");
  ASSERT_TRUE(stream.Write(request.SerializeAsString()));
  EXPECT_EQ(FromWire<v1::StreamResponse>(stream.Read()).error().reason(), "OVERLOADED");
}

TEST_F(Protocol, AUnaryStepIsRepeatedExactlyOnAnotherConnection) {
  const Tensor x = SmallGru::Sequence(4, 1);
  const v1::StepRequest step = FirstStep(x);
  for (int attempt = 0; attempt < 2; ++attempt) {
    const auto response = FromWire<v1::StepResponse>(Must(Call("Step", step)));
    EXPECT_THAT(response.positions(), ::testing::ElementsAre(4));
    ASSERT_EQ(response.outputs_size(), 1);
    EXPECT_TRUE(
        IsClose(Must(BorrowTensors(response.outputs()))[0].tensor.At(0), model.Expect(x).y));
  }
}

TEST_F(Protocol, AStreamOutlivesABadRequestAndEndsWhenTheClientDoes) {
  v1::StreamRequest request;
  *request.mutable_step() = FirstStep(SmallGru::Sequence(1, 1));
  RawCall stream(server.address(), "/gruve.v1.Gruve/Stream");
  ASSERT_TRUE(stream.Write(FromText<v1::StreamRequest>("tag: 7").SerializeAsString()));
  const auto refusal = FromWire<v1::StreamResponse>(stream.Read());
  EXPECT_EQ(refusal.tag(), 7);
  EXPECT_THAT(refusal.error().message(), HasSubstr("neither a step nor an open"));
  ASSERT_TRUE(stream.Write(request.SerializeAsString()));
  stream.EndWrites();
  EXPECT_THAT(FromWire<v1::StreamResponse>(stream.Read()).step().positions(),
              ::testing::ElementsAre(1));
  EXPECT_EQ(stream.Read(), std::nullopt);
  EXPECT_OK(stream.Finish());
}

TEST_F(Protocol, AClientThatStopsReadingSlowsOnlyItself) {
  v1::StreamRequest request;
  *request.mutable_step() = FirstStep(SmallGru::Sequence(30'000, 1));
  const std::string bytes = request.SerializeAsString();
  RawCall deaf(server.address(), "/gruve.v1.Gruve/Stream");
  // Each request and its answer take about a megabyte.
  int taken = 0;
  while (taken < 1000 && deaf.Write(bytes, /*milliseconds=*/1000)) ++taken;
  EXPECT_LT(taken, 1000);
  EXPECT_OK(Call("Step", request.step()));
}

TEST_F(Protocol, ServesHealthAndReflection) {
  const std::string check = "/grpc.health.v1.Health/Check";
  EXPECT_EQ(FromWire<HealthCheckResponse>(Must(RawUnary(server.address(), check, ""))).status(),
            HealthCheckResponse::SERVING);
  const auto other = FromText<grpc::health::v1::HealthCheckRequest>("service: 'other'");
  EXPECT_ERROR(RawUnary(server.address(), check, other.SerializeAsString()), kNotFound, "other");

  // Field 7 of the request asks for the list of services.
  const std::string services =
      Must(RawUnary(server.address(),
                    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", "\x3a\x01*"));
  EXPECT_THAT(services, HasSubstr("gruve.v1.Gruve"));
  EXPECT_THAT(services, HasSubstr("grpc.health.v1.Health"));
}

TEST_F(Protocol, SigtermEndsOpenStreamsAndExitsWithZero) {
  RawCall watch(server.address(), "/grpc.health.v1.Health/Watch");
  ASSERT_TRUE(watch.Write(""));
  watch.EndWrites();
  EXPECT_EQ(FromWire<HealthCheckResponse>(watch.Read()).status(), HealthCheckResponse::SERVING);
  RawCall stream(server.address(), "/gruve.v1.Gruve/Stream");
  ASSERT_TRUE(stream.Write(""));
  ASSERT_TRUE(stream.Read());

  server.process().Signal(SIGTERM);
  EXPECT_EQ(FromWire<HealthCheckResponse>(watch.Read()).status(), HealthCheckResponse::NOT_SERVING);
  EXPECT_ERROR(watch.Finish(), kUnavailable, "shutting down");
  EXPECT_ERROR(stream.Finish(), kUnavailable, "shutting down");
  EXPECT_EQ(server.process().Finish().exit_code, 0);
}

}  // namespace
}  // namespace gruve
