#include <memory>
#include <optional>

#include "gruve/open_inference/infer.h"
#include "gruve/open_inference/methods.h"
#include "gruve/open_inference/sequence_queues.h"

namespace gruve::open_inference {
namespace {

// What the two methods share. Its copies have the same queues.
class InferHandler {
 public:
  explicit InferHandler(const Repository& models)
      : models_(models), sequences_(std::make_shared<SequenceQueues>(models)) {}

  // Unless `admitted` is OK, the request is refused with it. It is parsed even so, since the steps
  // behind a refused one must not run without it.
  void Handle(Call& call, Exchange::Route route, absl::Status admitted, Worker& worker) const {
    auto exchange = std::make_shared<Exchange>(call, route);
    admitted.Update(exchange->Read());
    if (!exchange->marks().id.empty()) {
      return sequences_->Add(std::move(exchange), admitted, worker);
    }
    // It may have been a step of any sequence, so on a stream nothing more is taken.
    if (!exchange->is_parsed()) return call.Fail(admitted);
    call.GiveUpTurn();
    if (!admitted.ok()) return exchange->Fail(admitted);
    InferWhole(models_, exchange, worker);
  }

 private:
  const Repository& models_;
  const std::shared_ptr<SequenceQueues> sequences_;
};

class InferStream final : public Conversation {
 public:
  explicit InferStream(const InferHandler& handler) : handler_(handler) {}

  // Even a large message is parsed here, since the steps of a sequence must keep their order.
  void Handle(Call& call, Worker& worker) override {
    handler_.Handle(call, RouteOf(call), absl::OkStatus(), worker);
  }

  void Refuse(Call& call, const absl::Status& why, Worker& worker) override {
    handler_.Handle(call, RouteOf(call), why, worker);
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

  const InferHandler handler_;
  std::optional<Exchange::Route> route_;
};

}  // namespace

void AddInferMethods(const Repository& models, std::vector<Method>& methods) {
  constexpr int64_t kLargeRequestBytes = 256 << 10;
  const InferHandler handler(models);
  const auto refuse = [handler](Call& call, const absl::Status& why, Worker& worker) {
    handler.Handle(call, Exchange::Route::kUnary, why, worker);
  };
  const auto handle = [handler](Call& call, Worker& worker) {
    const auto run = [&handler, &call](Worker& runner) {
      handler.Handle(call, Exchange::Route::kUnary, call.CheckWanted(), runner);
    };
    if (call.request_bytes() < kLargeRequestBytes) return run(worker);
    worker.Schedule(run, /*is_long=*/true);
  };
  methods.push_back({.descriptor = ServiceMethod("ModelInfer"),
                     .handle = handle,
                     .refuse_in_order = refuse,
                     .calls_awaited = 256});
  methods.push_back({.descriptor = ServiceMethod("ModelStreamInfer"),
                     .converse = [handler] { return std::make_unique<InferStream>(handler); }});
}

}  // namespace gruve::open_inference
