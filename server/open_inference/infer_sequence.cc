// A Triton sequence is a session whose steps name no position.

#include <algorithm>
#include <utility>

#include "gruve/base/error_reasons.h"
#include "gruve/open_inference/configured.h"
#include "gruve/open_inference/infer.h"
#include "gruve/session/step_job.h"

namespace gruve::open_inference {
namespace {

bool IsStateOf(const Model& model, const std::string& input) {
  return std::ranges::any_of(model.analysis().state, [&](const StatePair& pair) {
    return model.inputs()[pair.input].name == input;
  });
}

class SequenceStep final : public StepJob {
 public:
  SequenceStep(const Repository& models, std::shared_ptr<Exchange> exchange)
      : models_(models), exchange_(std::move(exchange)) {}

  absl::Status ReadRequest() {
    const SequenceMarks& marks = exchange_->marks();
    owner_ = exchange_->call().owner();
    requester_ = &exchange_->call();
    allows_non_finite_ = true;
    model_name_ = exchange_->name().model;
    Row& row = rows_.emplace_back();
    row.id = marks.id;
    row.takes_next = true;
    row.checks_position = marks.position.has_value();
    row.position = marks.position.value_or(0);
    row.starts = marks.start;
    row.ends = marks.end;
    inputs_ = std::move(exchange_->inputs());
    if (marks.start) GRUVE_RETURN_IF_ERROR(ReadStart());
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
    if (!status.ok()) return exchange_->Fail(status);
    const Row& row = rows_[0];
    if (row.status.ok()) return exchange_->Succeed(row.version);
    const bool is_missing =
        (absl::IsNotFound(row.status) || absl::IsFailedPrecondition(row.status)) &&
        ReasonOf(row.status) != kReasonRecordUnusable;
    exchange_->Fail(is_missing && !row.starts ? NotStartedError(row.status) : row.status);
  }

 private:
  // Only a start looks the model up: later steps stay on the version that their session has.
  absl::Status ReadStart() {
    GRUVE_ASSIGN_OR_RETURN(start_model_,
                           models_.Find(std::string(model_name_), exchange_->name().version));
    const Model& model = *start_model_->model;
    GRUVE_RETURN_IF_ERROR(CheckStreams(*start_model_));
    GRUVE_RETURN_IF_ERROR(CheckSendsNoControl(*start_model_, inputs_));
    for (NamedTensor& input : std::exchange(inputs_, {})) {
      (IsStateOf(model, input.name) ? start_state_ : inputs_).push_back(std::move(input));
    }
    return absl::OkStatus();
  }

  absl::Status Accept(const std::shared_ptr<const ServedModel>& served) override {
    const Model& model = *served->model;
    const std::optional<int64_t> version = exchange_->name().version;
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
    GRUVE_RETURN_IF_ERROR(AddControlInputs(*served, exchange_->marks(), inputs_));
    return CheckRequestedOutputs(*served, *exchange_);
  }

  absl::StatusOr<Tensor> AllocateOutput(const std::string& name, DataType type,
                                        const Shape& shape) override {
    if (!WantsOutput(*accepted_, *exchange_, name, /*is_usual=*/true)) {
      return exchange_->DropOutput(name, type, shape);
    }
    GRUVE_ASSIGN_OR_RETURN(const Dims one_row, Dims::Packed(shape));
    GRUVE_ASSIGN_OR_RETURN(const Tensor output,
                           exchange_->AddOutput(name, type, one_row.Next().Sizes()));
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
          !WantsOutput(served, *exchange_, name, /*is_usual=*/false)) {
        continue;
      }
      const NamedTensors state = format.Views(bytes);
      wanted.push_back({name, *FindTensor(state, model.inputs()[input].name)});
    }
    return wanted;
  }

  absl::Status ExpectState(const Model& /*model*/, const StateFormat& format) override {
    for (const auto& [name, tensor] : WantedState(*accepted_, format, format.initial())) {
      GRUVE_RETURN_IF_ERROR(exchange_->Reserve(name, tensor.type(), tensor.shape()).status());
    }
    return absl::OkStatus();
  }

  void Stepped(const Row& /*row*/, const ServedSession& session) override {
    for (const auto& [name, tensor] :
         WantedState(*session.served, *session.format, session.current_state())) {
      exchange_->CopyOutput(name, tensor);
    }
  }

  absl::Status NotStartedError(const absl::Status& why) const {
    GRUVE_RETURN_IF_ERROR(models_.Find(std::string(model_name_)).status());
    return Invalid("a sequence's first request must have sequence_start; ", why.message());
  }

  const Repository& models_;
  const std::shared_ptr<Exchange> exchange_;
  // How many of `inputs_` are the client's. Control inputs follow them.
  size_t sent_inputs_ = 0;
  // The version that was last accepted, which is the one that outputs are being bound for.
  std::shared_ptr<const ServedModel> accepted_;
};

}  // namespace

absl::Status CheckStreams(const ServedModel& served) {
  if (served.model->streamer() != nullptr) return absl::OkStatus();
  return Invalid("model ", Quoted(served.name), " has no sequences, since it does not stream: ",
                 served.model->analysis().obstacle);
}

void StepSequence(const Repository& models, std::shared_ptr<Exchange> exchange, Worker& worker) {
  const auto step = std::make_shared<SequenceStep>(models, std::move(exchange));
  if (const absl::Status status = step->ReadRequest(); !status.ok()) return step->Finish(status);
  StepJob::Start(step, worker);
}

}  // namespace gruve::open_inference
