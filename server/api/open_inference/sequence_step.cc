#include "gruve/api/open_inference/sequence_step.h"

#include <algorithm>
#include <utility>

#include "gruve/api/open_inference/config_rules.h"
#include "gruve/base/error_reasons.h"
#include "gruve/serving/step_job.h"

namespace gruve::open_inference {
namespace {

bool IsStateOf(const Model& model, const std::string& input) {
  return std::ranges::any_of(model.analysis().state, [&](const StatePair& pair) {
    return model.inputs()[pair.input].name == input;
  });
}

class SequenceStep final : public StepJob {
 public:
  SequenceStep(const Repository& models, std::shared_ptr<InferCall> infer)
      : models_(models), infer_(std::move(infer)) {}

  absl::Status ReadRequest() {
    const SequenceParameters& sequence = infer_->sequence();
    owner_ = infer_->call().owner();
    requester_ = &infer_->call();
    allows_non_finite_ = true;
    model_name_ = infer_->name().model;
    Row& row = rows_.emplace_back();
    row.id = sequence.id;
    row.takes_next = true;
    row.checks_position = sequence.position.has_value();
    row.position = sequence.position.value_or(0);
    row.starts = sequence.start;
    row.ends = sequence.end;
    inputs_ = std::move(infer_->inputs());
    if (sequence.start) GRUVE_RETURN_IF_ERROR(ReadStart());
    sent_inputs_ = inputs_.size();
    for (auto& [name, tensor] : inputs_) {
      Shape shape = tensor.shape();
      shape.insert(shape.begin(), 1);
      GRUVE_ASSIGN_OR_RETURN(const Dims one_row, Dims::Packed(shape));
      tensor = tensor.View(one_row);
    }
    return absl::OkStatus();
  }

  void Finish(const absl::Status& status) override {
    if (!status.ok()) return infer_->Fail(status);
    const Row& row = rows_[0];
    if (row.status.ok()) {
      for (const auto& [name, axis, counts] : output_frames_) {
        if (axis == kNoTimeAxis && *counts.data<int64_t>() == 0) infer_->WithdrawOutput(name);
      }
      return infer_->Succeed(row.version);
    }
    const bool is_missing =
        (absl::IsNotFound(row.status) || absl::IsFailedPrecondition(row.status)) &&
        ReasonOf(row.status) != kReasonRecordUnusable;
    infer_->Fail(is_missing && !row.starts ? NotStartedError(row.status) : row.status);
  }

 private:
  // Only a start looks the model up: later steps stay on the version that their session has.
  absl::Status ReadStart() {
    GRUVE_ASSIGN_OR_RETURN(start_model_,
                           models_.Find(std::string(model_name_), infer_->name().version));
    const Model& model = *start_model_->model;
    GRUVE_RETURN_IF_ERROR(CheckStreamable(*start_model_));
    GRUVE_RETURN_IF_ERROR(CheckSendsNoControl(*start_model_, inputs_));
    for (NamedTensor& input : std::exchange(inputs_, {})) {
      (IsStateOf(model, input.name) ? start_state_ : inputs_).push_back(std::move(input));
    }
    return absl::OkStatus();
  }

  absl::Status AcceptModel(const std::shared_ptr<const ServedModel>& served) override {
    const Model& model = *served->model;
    const std::optional<int64_t> version = infer_->name().version;
    if (version && *version != served->version) {
      return Invalid("sequence ", Quoted(rows_[0].id), " started on version ", served->version,
                     ", not ", *version);
    }
    // A step that is run again may find its session on a model with other control inputs.
    inputs_.resize(sent_inputs_);
    GRUVE_RETURN_IF_ERROR(CheckSendsNoControl(*served, inputs_));
    for (const auto& [name, tensor] : inputs_) {
      if (!IsStateOf(model, name)) continue;
      return Invalid("input ", Quoted(name),
                     " is state, which a sequence holds: give it only with sequence_start, or "
                     "leave out sequence_id to carry it yourself");
    }
    accepted_ = served;
    // Only such a model holds frames back. Any other keeps its state for a request that wants it.
    finishes_ = infer_->sequence().end && model.streamer()->default_runner().counts_vary();
    GRUVE_RETURN_IF_ERROR(AddControlInputs(*served, infer_->sequence(), inputs_));
    return CheckRequestedOutputs(*served, *infer_);
  }

  absl::Status ReserveOutput(const std::string& name, int64_t bytes) override {
    return infer_->Reserve(name, bytes);
  }

  absl::StatusOr<Tensor> AllocateOutput(const std::string& name, DataType type,
                                        const Shape& shape) override {
    if (!WantsOutput(*accepted_, *infer_, name, /*by_default=*/true)) {
      return Tensor::Allocate(type, shape);
    }
    GRUVE_ASSIGN_OR_RETURN(const Dims one_row, Dims::Packed(shape));
    GRUVE_ASSIGN_OR_RETURN(const Tensor output,
                           infer_->AddOutput(name, type, one_row.Next().Sizes()));
    return output.View(one_row);
  }

  // As in Triton, state comes back only if it is asked for by name, or config.pbtxt lists it.
  NamedTensors WantedState(const ServedModel& served, const StateFormat& format,
                           const std::byte* bytes) const {
    const Model& model = *served.model;
    NamedTensors wanted;
    for (const auto [input, output] : model.analysis().state) {
      const std::string& name = model.outputs()[output].name;
      if (model.analysis().IsStepOutput(output) ||
          !WantsOutput(served, *infer_, name, /*by_default=*/false)) {
        continue;
      }
      const NamedTensors state = format.Views(bytes);
      wanted.push_back({name, *FindTensor(state, model.inputs()[input].name)});
    }
    return wanted;
  }

  absl::Status ExpectState(const StateFormat& format) override {
    for (const auto& [name, tensor] : WantedState(*accepted_, format, format.initial())) {
      GRUVE_RETURN_IF_ERROR(infer_->Reserve(name, tensor.byte_count()));
    }
    return absl::OkStatus();
  }

  void OnStepped(const ServedSession& session) override {
    for (const auto& [name, tensor] :
         WantedState(*session.served, *session.format, session.current_state())) {
      infer_->CopyOutput(name, tensor);
    }
  }

  absl::Status NotStartedError(const absl::Status& why) const {
    GRUVE_RETURN_IF_ERROR(models_.Find(std::string(model_name_)).status());
    return Invalid("a sequence's first request must have sequence_start; ", why.message());
  }

  const Repository& models_;
  const std::shared_ptr<InferCall> infer_;
  // How many of `inputs_` are the client's. Control inputs follow them.
  size_t sent_inputs_ = 0;
  // The version that was last accepted, which is the one that outputs are being bound for.
  std::shared_ptr<const ServedModel> accepted_;
};

}  // namespace

absl::Status CheckStreamable(const ServedModel& served) {
  if (served.model->streamer() != nullptr) return absl::OkStatus();
  return Invalid("model ", Quoted(served.name), " has no sequences, since it does not stream: ",
                 served.model->analysis().obstacle);
}

void StepSequence(const Backend& backend, std::shared_ptr<InferCall> infer, Worker& worker) {
  const auto step = std::make_shared<SequenceStep>(backend.models, std::move(infer));
  if (const absl::Status status = step->ReadRequest(); !status.ok()) return step->Finish(status);
  StepJob::Start(step, backend.sessions, worker);
}

}  // namespace gruve::open_inference
