#include <algorithm>

#include "gruve/open_inference/configured.h"
#include "gruve/open_inference/infer.h"
#include "gruve/session/infer_work.h"

namespace gruve::open_inference {
namespace {

// The inference reads from the request, and writes straight into the response.
absl::StatusOr<Inference> PrepareWhole(const ServedModel& served, Exchange& exchange) {
  const Model& model = *served.model;
  if (served.triton != nullptr && served.triton->needs_sequence) {
    return Invalid("its config.pbtxt makes it a sequence model, so a request needs a sequence_id ",
                   "other than 0 or empty");
  }
  GRUVE_RETURN_IF_ERROR(CheckRequestedOutputs(served, exchange));
  GRUVE_ASSIGN_OR_RETURN(Inference inference, model.Prepare(exchange.inputs()));
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    const std::string& name = model.outputs()[index].name;
    if (!WantsOutput(served, exchange, name, /*is_usual=*/true)) continue;
    GRUVE_ASSIGN_OR_RETURN(Tensor destination, exchange.AddOutput(name, inference.OutputType(index),
                                                                  inference.OutputShape(index)));
    inference.SetDestination(index, std::move(destination));
  }
  return inference;
}

void ScheduleWhole(const Repository& models, const std::shared_ptr<Exchange>& exchange,
                   Worker& worker) {
  const auto found = models.Find(std::string(exchange->name().model), exchange->name().version);
  if (!found.ok()) return exchange->Fail(found.status());
  const ServedModel& served = **found;
  auto done = [served = *found, exchange](const absl::Status& status) {
    served->counters->CountRequest(status.ok());
    if (!status.ok()) return exchange->Fail(Within("model " + Quoted(served->name), status));
    exchange->Succeed(served->version);
  };
  absl::StatusOr<Inference> inference = PrepareWhole(served, *exchange);
  if (!inference.ok()) return done(inference.status());
  ScheduleInference(*std::move(inference), std::move(done), worker, &exchange->call(),
                    served.counters.get());
}

}  // namespace

void InferWhole(const Repository& models, const std::shared_ptr<Exchange>& exchange,
                Worker& worker) {
  // A tensor without elements can claim any other sizes, and planning for those can take long.
  const auto is_empty = [](const NamedTensor& input) { return input.tensor.element_count() == 0; };
  if (std::ranges::none_of(exchange->inputs(), is_empty)) {
    return ScheduleWhole(models, exchange, worker);
  }
  worker.Schedule([&models, exchange](Worker& bulk) { ScheduleWhole(models, exchange, bulk); },
                  /*is_long=*/true);
}

}  // namespace gruve::open_inference
