#include "gruve/serving/infer_job.h"

#include <algorithm>

#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class InferWork final : public Work {
 public:
  InferWork(Inference inference, std::function<void(const absl::Status&)> done, int64_t weight,
            const WorkInfo& info)
      : Work(inference.batch_key(), weight, info),
        done_(std::move(done)),
        inference_(std::move(inference)) {}

  void RunBatch(const Batch& batch, Worker& worker) override {
    std::vector<Inference*> inferences;
    for (const auto& work : batch) inferences.push_back(&static_cast<InferWork&>(*work).inference_);
    Inference::RunAll(inferences, worker.workspace());
    worker.CountBatch(batch, worker.Now());
    for (const auto& work : batch) {
      const auto& each = static_cast<InferWork&>(*work);
      each.done_(each.inference_.status);
    }
  }

  void Refuse(const absl::Status& why, Worker& /*worker*/) override { done_(why); }

 private:
  // This may own the model, so it must be destroyed after the inference.
  const std::function<void(const absl::Status&)> done_;
  Inference inference_;
};

}  // namespace

void InferJob::Start(const std::shared_ptr<InferJob>& job, Worker& worker) {
  absl::StatusOr<NamedTensors> inputs = job->ReadInputs();
  if (!inputs.ok()) return job->CountAndFinish(inputs.status());
  job->inputs_ = *std::move(inputs);
  // A tensor without elements can claim any other sizes, and planning for those can take long.
  const auto is_empty = [](const NamedTensor& input) { return input.tensor.element_count() == 0; };
  if (std::ranges::none_of(job->inputs_, is_empty)) return Schedule(job, worker);
  worker.Schedule([job](Worker& bulk) { Schedule(job, bulk); }, /*is_long=*/true, job->owner_);
}

void InferJob::Schedule(const std::shared_ptr<InferJob>& job, Worker& worker) {
  absl::StatusOr<Inference> inference = job->Prepare();
  if (!inference.ok()) return job->CountAndFinish(inference.status());
  ScheduleInference(
      *std::move(inference), [job](const absl::Status& status) { job->CountAndFinish(status); },
      worker, &job->requester_, job->served_->counters.get(), job->owner_);
}

absl::StatusOr<Inference> InferJob::Prepare() {
  GRUVE_ASSIGN_OR_RETURN(Inference inference, served_->model->Prepare(inputs_));
  for (int index = 0; index < std::ssize(Outputs()); ++index) {
    GRUVE_ASSIGN_OR_RETURN(Tensor output, AllocateOutput(index, inference.OutputType(index),
                                                         inference.OutputShape(index)));
    if (output.IsDefined()) inference.SetDestination(index, std::move(output));
  }
  return inference;
}

void InferJob::CountAndFinish(const absl::Status& status) {
  served_->counters->CountRequest(status.ok());
  Finish(status.ok() ? status : Within("model " + Quoted(served_->name), status));
}

void ScheduleInference(Inference inference, std::function<void(const absl::Status&)> done,
                       Worker& worker, const Requester* requester, ModelCounters* counters,
                       Owner owner) {
  // A heavy request counts as several rows, so that a batch of them does not delay streams for
  // long.
  constexpr double kWorkPerRow = kMaxShortWork / 32;
  const double work = inference.work();
  const auto weight = static_cast<int64_t>(std::clamp(work / kWorkPerRow, 1.0, 32.0));
  const WorkInfo info = {.requester = requester,
                         .counters = counters,
                         .frames_per_row = inference.frames(),
                         .multiply_adds = work,
                         .owner = owner,
                         .working_bytes = inference.working_bytes()};
  inference.set_requester(requester);
  worker.Schedule(std::make_unique<InferWork>(std::move(inference), std::move(done), weight, info),
                  work > kMaxShortWork || info.working_bytes > Workspace::kMaxKeptBytes);
}

}  // namespace gruve
