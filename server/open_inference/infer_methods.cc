#include <memory>
#include <optional>

#include "gruve/open_inference/infer.h"
#include "gruve/open_inference/methods.h"

namespace gruve::open_inference {
namespace {

void HandleRequest(const Repository& models, Call& call, Exchange::Route route, Worker& worker) {
  auto exchange = std::make_shared<Exchange>(call, route);
  if (const absl::Status status = exchange->Read(); !status.ok()) return exchange->Fail(status);
  if (exchange->marks().id.empty()) return InferWhole(models, exchange, worker);
  StepSequence(models, std::move(exchange), worker);
}

void HandleUnary(const Repository& models, Call& call, Worker& worker) {
  if (const absl::Status status = call.CheckWanted(); !status.ok()) return call.Fail(status);
  HandleRequest(models, call, Exchange::Route::kUnary, worker);
}

class InferStream final : public Conversation {
 public:
  explicit InferStream(const Repository& models) : models_(models) {}

  // Even a large message is parsed here, since the steps of a sequence must keep their order.
  void Handle(Call& call, Worker& worker) override {
    HandleRequest(models_, call, RouteOf(call), worker);
  }

  void Refuse(Call& call, const absl::Status& why) override {
    Exchange exchange(call, RouteOf(call));
    // For its id.
    exchange.Read().IgnoreError();
    exchange.Fail(why);
  }

  bool AnswersInOrder() const override { return true; }

 private:
  Exchange::Route RouteOf(const Call& call) {
    if (!route_) {
      route_ = call.Header("triton_grpc_error") == "true" ? Exchange::Route::kStreamThatErrorsEnd
                                                          : Exchange::Route::kStream;
    }
    return *route_;
  }

  const Repository& models_;
  std::optional<Exchange::Route> route_;
};

}  // namespace

void AddInferMethods(const Repository& models, std::vector<Method>& methods) {
  constexpr int64_t kLargeRequestBytes = 256 << 10;
  methods.push_back({ServiceMethod("ModelInfer"), [&models](Call& call, Worker& worker) {
                       if (call.request_bytes() < kLargeRequestBytes) {
                         return HandleUnary(models, call, worker);
                       }
                       worker.Schedule(
                           [&models, &call](Worker& bulk) { HandleUnary(models, call, bulk); },
                           /*is_long=*/true);
                     }});
  // A step of a sequence has no position, so only its order of arrival says where it belongs.
  methods.back().calls_awaited = 256;
  methods.push_back({.descriptor = ServiceMethod("ModelStreamInfer"),
                     .converse = [&models] { return std::make_unique<InferStream>(models); }});
}

}  // namespace gruve::open_inference
