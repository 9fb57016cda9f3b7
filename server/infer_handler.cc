#include <algorithm>

#include "gruve/proto/convert.h"
#include "gruve/server/handlers.h"
#include "gruve/session/infer_work.h"

namespace gruve {
namespace {

// The inference reads from the request, and writes straight into the response.
absl::StatusOr<Inference> PrepareInference(const Model& model, const v1::InferRequest& request,
                                           v1::InferResponse& response, Call& call) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors inputs, BorrowTensors(request.inputs()));
  GRUVE_ASSIGN_OR_RETURN(Inference inference, model.Prepare(inputs));
  const std::span<const Port> ports =
      request.return_final_states() ? model.outputs_and_final_states() : model.outputs();
  int64_t reply_bytes = 0;
  for (int index = 0; index < std::ssize(ports); ++index) {
    TensorMessages& list = index < std::ssize(model.outputs()) ? *response.mutable_outputs()
                                                               : *response.mutable_final_states();
    GRUVE_ASSIGN_OR_RETURN(Tensor destination,
                           AddReplyTensor(ports[index].name, inference.OutputType(index),
                                          inference.OutputShape(index), list, reply_bytes, call));
    inference.SetDestination(index, std::move(destination));
  }
  return inference;
}

void HandleInfer(const Repository& models, const std::shared_ptr<v1::InferRequest>& request,
                 Call& call, Worker& worker) {
  const auto served = models.Find(request->model());
  if (!served.ok()) return call.Fail(served.status());
  const auto response = std::make_shared<v1::InferResponse>();
  auto done = [served = *served, request, response, &call](const absl::Status& status) {
    served->counters->CountRequest(status.ok());
    if (!status.ok()) return call.Fail(Within("model " + Quoted(served->name), status));
    call.Reply(*response);
  };
  absl::StatusOr<Inference> inference =
      PrepareInference(*(*served)->model, *request, *response, call);
  if (!inference.ok()) return done(inference.status());
  ScheduleInference(*std::move(inference), std::move(done), worker, &call,
                    (*served)->counters.get());
}

// A tensor without elements can claim any other sizes, and planning for those can take long.
bool HasEmptyInput(const v1::InferRequest& request) {
  return std::ranges::any_of(request.inputs(),
                             [](const v1::Tensor& input) { return input.data().empty(); });
}

}  // namespace

void AddInferMethods(const Repository& models, std::vector<Method>& methods) {
  methods.push_back(UnaryMethod<v1::InferRequest>(
      GruveMethod("Infer"), Lane::kBulkIfLarge,
      [&models](const auto& request, Call& call, Worker& worker) {
        if (!HasEmptyInput(*request)) return HandleInfer(models, request, call, worker);
        worker.Schedule(
            [&models, request, &call](Worker& bulk) { HandleInfer(models, request, call, bulk); },
            /*is_long=*/true);
      }));
}

}  // namespace gruve
