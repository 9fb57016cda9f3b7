// grpc.health.v1, served on the workers' own queues. gRPC's ready-made service starts threads that
// also poll the network, which would put a hand-off between threads before every step.

#include "grpc/health/v1/health.pb.h"
#include "gruve/api/native/methods.h"

namespace gruve {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

HealthCheckResponse HealthOf(const std::string& service, const Call& call) {
  HealthCheckResponse response;
  if (!service.empty() && service != "gruve.v1.Gruve" &&
      service != "inference.GRPCInferenceService") {
    response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  } else {
    response.set_status(call.server_is_ready() ? HealthCheckResponse::SERVING
                                               : HealthCheckResponse::NOT_SERVING);
  }
  return response;
}

class HealthWatch final : public StreamHandler {
 public:
  HealthWatch() { drain_message_.set_status(HealthCheckResponse::NOT_SERVING); }

  void Handle(Call& call, Worker& /*worker*/) override {
    HealthCheckRequest request;
    if (const absl::Status status = call.Parse(request); !status.ok()) return call.Fail(status);
    call.Reply(HealthOf(request.service(), call));
  }
  bool OutlastsRequests() const override { return true; }
  const google::protobuf::Message* DrainMessage() override { return &drain_message_; }

 private:
  HealthCheckResponse drain_message_;
};

}  // namespace

void AddHealthMethods(std::vector<Method>& methods) {
  const auto* health = HealthCheckRequest::descriptor()->file()->FindServiceByName("Health");
  const auto check = [](const auto& request, Call& call, Worker& /*worker*/) {
    const HealthCheckResponse response = HealthOf(request->service(), call);
    if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return call.Reply(response);
    call.Fail(absl::NotFoundError("there is no service " + Quoted(request->service())));
  };
  methods.push_back(WithRole(
      RequiredRole::kAnyone,
      UnaryMethod<HealthCheckRequest>(health->FindMethodByName("Check"), RunOn::kWorker, check)));
  methods.push_back({.descriptor = health->FindMethodByName("Watch"),
                     .new_stream_handler = [] { return std::make_unique<HealthWatch>(); },
                     .role = RequiredRole::kAnyone});
}

}  // namespace gruve
