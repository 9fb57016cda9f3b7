#include "gruve/api/web/web_step.h"

#include "gruve/serving/step_job.h"

namespace gruve::web {
namespace {

class WebStepJob final : public StepJob {
 public:
  using Done = std::function<void(absl::StatusOr<WebStep::Result>)>;

  WebStepJob(WebStep step, Caller& caller, Done done)
      : caller_(caller), reserves_outputs_(step.reserves_outputs), done_(std::move(done)) {
    model_name_ = step.model;
    inputs_ = std::move(step.inputs);
    finishes_ = step.finishes;
    owner_ = caller.owner();
    requester_ = &caller;
    for (const auto& [id, generation] : step.sessions) {
      rows_.push_back({id, generation, step.position});
    }
  }

 private:
  absl::Status ReserveOutput(const std::string& name, int64_t bytes) override {
    if (!reserves_outputs_) return absl::OkStatus();
    return gruve::ReserveOutput(name, bytes, reply_bytes_, caller_);
  }

  absl::StatusOr<Tensor> AllocateOutput(const std::string& name, DataType type,
                                        const Shape& shape) override {
    GRUVE_ASSIGN_OR_RETURN(Tensor rows, Tensor::Allocate(type, shape));
    allocated_.push_back({name, rows});
    return rows;
  }

  void Finish(const absl::Status& status) override { done_(status.ok() ? Gather() : status); }

  // The sessions are at one position, so they have the same counts, and no row has padding.
  absl::StatusOr<WebStep::Result> Gather() {
    for (const auto& [name, axis, counts] : output_frames_) {
      if (axis != kNoTimeAxis || *counts.data<int64_t>() > 0) continue;
      allocated_.erase(std::ranges::find(allocated_, name, &NamedTensor::name));
    }
    WebStep::Result result = {{}, rows_[0].position, rows_[0].durable_position};
    for (int64_t row = 0; row < std::ssize(rows_); ++row) {
      GRUVE_RETURN_IF_ERROR(rows_[row].status);
      NamedTensors& outputs = result.outputs.emplace_back();
      for (const auto& [name, rows] : allocated_) outputs.push_back({name, rows.At(row)});
    }
    return result;
  }

  Caller& caller_;
  const bool reserves_outputs_;
  const Done done_;
  NamedTensors allocated_;
  int64_t reply_bytes_ = 0;
};

}  // namespace

void StartWebStep(WebStep step, Caller& caller, SessionStorage storage, Worker& worker,
                  std::function<void(absl::StatusOr<WebStep::Result>)> done) {
  StepJob::Start(std::make_shared<WebStepJob>(std::move(step), caller, std::move(done)), storage,
                 worker);
}

}  // namespace gruve::web
