// Who may call a real server, over every method that it describes.

#include "gmock/gmock.h"
#include "gruve/client_testing/small_gru.h"
#include "gruve/proto/convert.h"
#include "inference/inference.pb.h"
#include "messages.h"
#include "raw_client.h"
#include "test_certificates.h"

namespace gruve {
namespace {

using ::testing::UnorderedElementsAre;

constexpr char kNativeService[] = "/gruve.v1.Gruve/";
constexpr char kTritonService[] = "/inference.GRPCInferenceService/";

std::vector<std::string> EveryMethod() {
  std::vector<std::string> paths = {
      "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
      "/grpc.health.v1.Health/Check"};
  for (const auto* message :
       {v1::Tensor::descriptor(), inference::ModelInferRequest::descriptor()}) {
    const auto& service = *message->file()->service(0);
    for (int index = 0; index < service.method_count(); ++index) {
      paths.push_back("/" + service.full_name() + "/" + service.method(index)->name());
    }
  }
  return paths;
}

// One server for all, with mutual TLS and both token files.
class GuardedServer : public ::testing::Test {
 protected:
  static void SetUpTestSuite() {
    files_ = std::make_unique<TestCertificates>();
    running_ = std::make_unique<SmallGruServer>(std::vector<std::string>{
        "--tls-cert", files_->Path("server.pem"), "--tls-key", files_->Path("server.key"),
        "--tls-client-ca", files_->Path("ca.pem"), "--token-file",
        files_->folder.Write("users",
                             "ana ana-secret\nana ana-secret-2\nBearer ben-secret-000001\n"),
        "--admin-token-file", files_->folder.Write("admins", "root admin-secret-0001")});
  }
  static void TearDownTestSuite() {
    const ProcessResult result = running_->server.Stop();
    EXPECT_EQ(result.exit_code, 0);
    EXPECT_THAT(result.err, ::testing::Not(::testing::HasSubstr("-secret")));
    running_.reset();
    files_.reset();
  }

  static RawOptions As(const std::string& token, const std::string& certificate = "client") {
    RawOptions options = {.authority = files_->Text("ca.pem")};
    if (!token.empty()) options.headers = {{"authorization", "Bearer " + token}};
    if (certificate.empty()) return options;
    options.certificate = files_->Text(certificate + ".pem");
    options.key = files_->Text(certificate + ".key");
    return options;
  }

  // The methods that do not answer an empty request with `code`, by their last name.
  static std::vector<std::string> MethodsNotGiving(absl::StatusCode code,
                                                   const RawOptions& options) {
    return MethodsWhere([&](const absl::Status& status) { return status.code() != code; }, options);
  }
  static std::vector<std::string> MethodsWhere(
      const std::function<bool(const absl::Status&)>& holds, const RawOptions& options) {
    std::vector<std::string> names;
    for (const std::string& path : EveryMethod()) {
      if (holds(RawUnary(running_->server.address(), path, "", options).status())) {
        names.push_back(path.substr(path.rfind('/') + 1));
      }
    }
    return names;
  }

  template <typename Response, typename Request>
  static absl::StatusOr<Response> Ask(const std::string& token, const std::string& method,
                                      const std::string& text) {
    const bool is_native = Request::descriptor()->file() == v1::Tensor::descriptor()->file();
    GRUVE_ASSIGN_OR_RETURN(
        const std::string bytes,
        RawUnary(running_->server.address(), (is_native ? kNativeService : kTritonService) + method,
                 FromText<Request>(text).SerializeAsString(), As(token)));
    return FromWire<Response>(bytes);
  }

  static inline std::unique_ptr<TestCertificates> files_;
  static inline std::unique_ptr<SmallGruServer> running_;
};

TEST_F(GuardedServer, RefusesAMissingOrWrongTokenOnAllButHealth) {
  for (const char* token : {"", "eve-secret"}) {
    EXPECT_THAT(MethodsNotGiving(absl::StatusCode::kUnauthenticated, As(token)),
                UnorderedElementsAre("Check", "ServerLive", "ServerReady"));
  }
}

TEST_F(GuardedServer, RefusesAMissingCertificateOnAllButHealth) {
  EXPECT_THAT(MethodsNotGiving(absl::StatusCode::kUnauthenticated, As("admin-secret-0001", "")),
              UnorderedElementsAre("Check", "ServerLive", "ServerReady"));
  EXPECT_OK(RawUnary(running_->server.address(), "/grpc.health.v1.Health/Check", "", As("", "")));
}

TEST_F(GuardedServer, DoesNotConnectWithAWrongCertificateOrWithoutTls) {
  RawOptions plain = As("admin-secret-0001", "");
  plain.authority.clear();
  for (const RawOptions& options : {As("admin-secret-0001", "stranger"), plain}) {
    EXPECT_THAT(MethodsNotGiving(absl::StatusCode::kUnavailable, options), ::testing::IsEmpty());
  }
}

TEST_F(GuardedServer, LetsOnlyTheAdminLoadAndUnload) {
  const auto is_kept_out = [](const absl::Status& status) {
    return absl::IsPermissionDenied(status) || absl::IsUnauthenticated(status) ||
           absl::IsUnavailable(status);
  };
  EXPECT_THAT(MethodsWhere(is_kept_out, As("ana-secret")),
              UnorderedElementsAre("LoadModel", "UnloadModel", "RepositoryModelLoad",
                                   "RepositoryModelUnload"));
  EXPECT_THAT(MethodsWhere(is_kept_out, As("admin-secret-0001")), ::testing::IsEmpty());
}

TEST_F(GuardedServer, KeepsEachOwnersSessionsFromTheOthers) {
  using inference::ModelInferRequest;
  using inference::ModelInferResponse;
  const std::string one = "model: 'gru' id: '7' ";
  const std::string many = "model: 'gru' ids: '7' ";
  const auto opened = Must(
      Ask<v1::OpenSessionsResponse, v1::OpenSessionsRequest>("ana-secret", "OpenSessions", many));
  const std::string step = absl::StrCat(
      many, "positions: 0 generations: ", opened.generations(0),
      " inputs { name: 'x' type: DATA_TYPE_FLOAT32 dims: [1,1,1,3] data: '000000000000' }");
  const std::string sequence_step =
      "model_name: 'gru' parameters { key: 'sequence_id' value { int64_param: 7 } } "
      "inputs { name: 'x' datatype: 'FP32' shape: [1,1,3] } raw_input_contents: '000000000000' ";
  const auto expect_unknown = [](const auto& response) {
    ASSERT_EQ(response.errors_size(), 1);
    EXPECT_EQ(response.errors(0).code(), static_cast<int>(absl::StatusCode::kNotFound));
    EXPECT_EQ(response.errors(0).generation(), 0);
  };

  for (const char* other : {"ben-secret-000001", "admin-secret-0001"}) {
    SCOPED_TRACE(other);
    using Info = v1::SessionInfo;
    EXPECT_ERROR((Ask<Info, v1::GetSessionRequest>(other, "GetSession", one)), kNotFound,
                 "unknown");
    EXPECT_ERROR((Ask<Info, v1::ResetSessionRequest>(other, "ResetSession", one)), kNotFound,
                 "unknown");
    EXPECT_ERROR((Ask<Info, v1::SetSessionStateRequest>(other, "SetSessionState", one)), kNotFound,
                 "unknown");
    EXPECT_ERROR((Ask<Info, v1::ForkSessionRequest>(other, "ForkSession", one)), kNotFound,
                 "unknown");
    EXPECT_ERROR((Ask<v1::ForecastResponse, v1::ForecastRequest>(other, "Forecast", one)),
                 kNotFound, "unknown");
    EXPECT_EQ(
        Must(Ask<v1::ListSessionsResponse, v1::ListSessionsRequest>(other, "ListSessions", ""))
            .sessions_size(),
        0);
    expect_unknown(Must(Ask<v1::StepResponse, v1::StepRequest>(other, "Step", step)));
    expect_unknown(
        Must(Ask<v1::StreamResponse, v1::StreamRequest>(other, "Stream", "step {" + step + "}"))
            .step());
    expect_unknown(Must(
        Ask<v1::ExportSessionsResponse, v1::ExportSessionsRequest>(other, "ExportSessions", many)));
    expect_unknown(Must(
        Ask<v1::CloseSessionsResponse, v1::CloseSessionsRequest>(other, "CloseSessions", many)));
    EXPECT_ERROR((Ask<ModelInferResponse, ModelInferRequest>(other, "ModelInfer", sequence_step)),
                 kInvalidArgument, "sequence_start");
    EXPECT_THAT(Must(Ask<inference::ModelStreamInferResponse, ModelInferRequest>(
                         other, "ModelStreamInfer", sequence_step))
                    .error_message(),
                ::testing::HasSubstr("sequence_start"));
    // The same id is free for a sequence of its own.
    EXPECT_OK((Ask<ModelInferResponse, ModelInferRequest>(
        other, "ModelInfer",
        sequence_step + "parameters { key: 'sequence_start' value { bool_param: true } } "
                        "parameters { key: 'sequence_end' value { bool_param: true } }")));
  }

  // It is untouched, and the owner's other token reaches it through both protocols.
  EXPECT_EQ(
      Must(Ask<v1::StepResponse, v1::StepRequest>("ana-secret-2", "Step", step)).errors_size(), 0);
  EXPECT_OK(
      (Ask<ModelInferResponse, ModelInferRequest>("ana-secret-2", "ModelInfer", sequence_step)));
  const auto listed = Must(
      Ask<v1::ListSessionsResponse, v1::ListSessionsRequest>("ana-secret", "ListSessions", ""));
  ASSERT_EQ(listed.sessions_size(), 1);
  EXPECT_EQ(listed.sessions(0).position(), 2);
}

}  // namespace
}  // namespace gruve
