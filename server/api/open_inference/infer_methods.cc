// ModelInfer and ModelStreamInfer. A request with a sequence_id is a step, and any other an Infer.

#include <memory>
#include <optional>

#include "gruve/api/open_inference/config_rules.h"
#include "gruve/api/open_inference/methods.h"
#include "gruve/api/open_inference/sequence_queues.h"
#include "gruve/serving/infer_job.h"

namespace gruve::open_inference {
namespace {

class WholeInfer final : public InferJob {
 public:
  WholeInfer(std::shared_ptr<const ServedModel> served, std::shared_ptr<InferCall> infer)
      : InferJob(std::move(served), infer->call(), infer->call().owner()),
        infer_(std::move(infer)) {}

 private:
  absl::StatusOr<NamedTensors> ReadInputs() override {
    if (served_->triton != nullptr && served_->triton->needs_sequence) {
      return Invalid(
          "its config.pbtxt makes it a sequence model, so a request needs a sequence_id ",
          "other than 0 or empty");
    }
    GRUVE_RETURN_IF_ERROR(CheckRequestedOutputs(*served_, *infer_));
    return std::move(infer_->inputs());
  }

  absl::StatusOr<Tensor> AllocateOutput(int index, DataType type, const Shape& shape) override {
    const std::string& name = Outputs()[index].name;
    if (!WantsOutput(*served_, *infer_, name, /*by_default=*/true)) return Tensor();
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
    GRUVE_RETURN_IF_ERROR(infer_->Reserve(name, dims.element_count() * ElementBytes(type)));
    return infer_->AddOutput(name, type, shape);
  }

  void Finish(const absl::Status& status) override {
    if (!status.ok()) return infer_->Fail(status);
    infer_->Succeed(served_->version);
  }

  const std::shared_ptr<InferCall> infer_;
};

// What the two methods share. Copies of it share one SequenceQueues.
class InferHandler {
 public:
  explicit InferHandler(const Backend& backend)
      : models_(backend.models), sequences_(std::make_shared<SequenceQueues>(backend)) {}

  // Unless `admitted` is OK, the request is refused with it. It is parsed even so, since the steps
  // behind a refused one must not run without it.
  void Handle(Call& call, InferCall::Route route, absl::Status admitted, Worker& worker) const {
    auto infer = std::make_shared<InferCall>(call, route);
    admitted.Update(infer->Read());
    if (!infer->sequence().id.empty()) {
      return sequences_->Add(std::move(infer), admitted, worker);
    }
    // An unparsable request may have been a step of any sequence, so it ends a stream.
    if (!infer->is_parsed()) return call.Fail(admitted);
    call.GiveUpTurn();
    if (!admitted.ok()) return infer->Fail(admitted);
    auto served = models_.Find(std::string(infer->name().model), infer->name().version);
    if (!served.ok()) return infer->Fail(served.status());
    InferJob::Start(std::make_shared<WholeInfer>(*std::move(served), std::move(infer)), worker);
  }

 private:
  const Repository& models_;
  const std::shared_ptr<SequenceQueues> sequences_;
};

class InferStream final : public StreamHandler {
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
  InferCall::Route RouteOf(const Call& call) {
    if (!route_) {
      route_ = call.Header("triton_grpc_error") == "true" ? InferCall::Route::kStreamEndsOnError
                                                          : InferCall::Route::kStream;
    }
    return *route_;
  }

  const InferHandler handler_;
  std::optional<InferCall::Route> route_;
};

}  // namespace

void AddInferMethods(const Backend& backend, std::vector<Method>& methods) {
  const InferHandler handler(backend);
  const auto refuse = [handler](Call& call, const absl::Status& why, Worker& worker) {
    handler.Handle(call, InferCall::Route::kUnary, why, worker);
  };
  const auto handle = [handler](Call& call, Worker& worker) {
    const auto run = [&handler, &call](Worker& runner) {
      handler.Handle(call, InferCall::Route::kUnary, call.CheckWanted(), runner);
    };
    if (call.request_bytes() < kLargeRequestBytes) return run(worker);
    worker.Schedule(run, /*is_long=*/true, call.owner());
  };
  methods.push_back({.descriptor = ServiceMethod("ModelInfer"),
                     .handle = handle,
                     .refuse_in_order = refuse,
                     .listening_calls = 256});
  methods.push_back(
      {.descriptor = ServiceMethod("ModelStreamInfer"),
       .new_stream_handler = [handler] { return std::make_unique<InferStream>(handler); }});
}

}  // namespace gruve::open_inference
