// grpc.health.v1, on the workers' own queues. gRPC's ready-made service starts threads that poll
// the network too, which would put a hand-off between threads before every step.

#include "grpc/health/v1/health.pb.h"
#include "gruve/server/handlers.h"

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

class HealthWatch final : public Conversation {
 public:
  HealthWatch() { farewell_.set_status(HealthCheckResponse::NOT_SERVING); }

  void Handle(Call& call, Worker& /*worker*/) override {
    HealthCheckRequest request;
    if (const absl::Status status = call.Parse(request); !status.ok()) return call.Fail(status);
    call.Reply(HealthOf(request.service(), call));
  }
  bool OutlastsRequests() const override { return true; }
  const google::protobuf::Message* Farewell() override { return &farewell_; }

 private:
  HealthCheckResponse farewell_;
};

}  // namespace

void AddHealthMethods(std::vector<Method>& methods) {
  const auto* health = HealthCheckRequest::descriptor()->file()->FindServiceByName("Health");
  const auto check = [](const auto& request, Call& call, Worker& /*worker*/) {
    const HealthCheckResponse response = HealthOf(request->service(), call);
    if (response.status() != HealthCheckResponse::SERVICE_UNKNOWN) return call.Reply(response);
    call.Fail(absl::NotFoundError("there is no service " + Quoted(request->service())));
  };
  methods.push_back(OpenTo(
      Audience::kAnyone,
      UnaryMethod<HealthCheckRequest>(health->FindMethodByName("Check"), Lane::kWorker, check)));
  methods.push_back({.descriptor = health->FindMethodByName("Watch"),
                     .converse = [] { return std::make_unique<HealthWatch>(); },
                     .audience = Audience::kAnyone});
}

}  // namespace gruve
