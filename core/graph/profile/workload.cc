#include "gruve/graph/profile/workload.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "gruve/tensor/copy.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

class WholeWorkload : public ModelWorkload {
 public:
  explicit WholeWorkload(const Model& model) : model_(model) {}

  absl::Status AddRow(std::span<const NamedTensor> inputs) {
    GRUVE_ASSIGN_OR_RETURN(const Inference inference, model_.Prepare(inputs));
    Row& row = rows_.emplace_back();
    for (const auto& [name, tensor] : inputs) {
      GRUVE_ASSIGN_OR_RETURN(Tensor copy, CopyOf(tensor));
      row.inputs.push_back({name, std::move(copy)});
    }
    for (int index = 0; index < std::ssize(model_.outputs()); ++index) {
      GRUVE_ASSIGN_OR_RETURN(Tensor output, Tensor::Allocate(inference.OutputType(index),
                                                             inference.OutputShape(index)));
      row.outputs.push_back({model_.outputs()[index].name, std::move(output)});
    }
    return absl::OkStatus();
  }

  absl::Status Call(Workspace& workspace) override {
    std::vector<Inference> inferences;
    std::vector<Inference*> batch;
    inferences.reserve(rows_.size());
    for (const Row& row : rows_) {
      GRUVE_ASSIGN_OR_RETURN(inferences.emplace_back(), model_.Prepare(row.inputs));
      for (int index = 0; index < std::ssize(row.outputs); ++index) {
        inferences.back().SetDestination(index, row.outputs[index].tensor);
      }
      batch.push_back(&inferences.back());
    }
    Inference::RunAll(batch, workspace);
    for (const Inference& inference : inferences) GRUVE_RETURN_IF_ERROR(inference.status);
    return absl::OkStatus();
  }

  absl::StatusOr<NamedTensors> Answer(Workspace& workspace) override {
    GRUVE_RETURN_IF_ERROR(Call(workspace));
    return rows_.back().outputs;
  }

 private:
  struct Row {
    NamedTensors inputs;
    NamedTensors outputs;
  };

  const Model& model_;
  std::vector<Row> rows_;
};

class StepWorkload : public ModelWorkload {
 public:
  StepWorkload(const Model& model, int64_t rows)
      : model_(model), analysis_(model.analysis()), steps_(rows) {
    for (StepRow& step : steps_) batch_.push_back(&step);
  }

  absl::Status Start(std::span<const NamedTensor> inputs) {
    GRUVE_RETURN_IF_ERROR(CutFrames(inputs));
    GRUVE_ASSIGN_OR_RETURN(const PreparedSteps first, Prepare(0));
    runner_ = first.runner;
    outputs_.resize(model_.outputs().size());
    for (int index = 0; index < std::ssize(outputs_); ++index) {
      if (!analysis_.IsStepOutput(index)) continue;
      GRUVE_ASSIGN_OR_RETURN(
          outputs_[index],
          AllocateRows(runner_->output(index).type, *runner_->OutputShape(index, first.tensors)));
    }
    return absl::OkStatus();
  }

  absl::Status Call(Workspace& workspace) override {
    if (states_.empty()) GRUVE_RETURN_IF_ERROR(Restart());
    GRUVE_ASSIGN_OR_RETURN(PreparedSteps prepared, Prepare(position_++ % frames_.size()));
    prepared.tensors.outputs = outputs_;
    for (int64_t row = 0; row < std::ssize(steps_); ++row) {
      steps_[row] = {&prepared.tensors, row, states_[row].data(), next_states_[row].data()};
    }
    prepared.runner->Advance(batch_, workspace);
    states_.swap(next_states_);
    for (const StepRow& step : steps_) GRUVE_RETURN_IF_ERROR(step.status);
    return absl::OkStatus();
  }

  absl::StatusOr<NamedTensors> Answer(Workspace& workspace) override {
    GRUVE_RETURN_IF_ERROR(Restart());
    if (analysis_.windows) return AnswerLastWindow(workspace);
    if (runner_->counts_vary()) return Unsupported("its steps give varying numbers of frames");
    const int64_t count = std::ssize(frames_);
    std::vector<Tensor> joined(outputs_.size());
    NamedTensors answer;
    for (int index = 0; index < std::ssize(joined); ++index) {
      if (!outputs_[index].IsDefined()) continue;
      GRUVE_ASSIGN_OR_RETURN(joined[index],
                             Tensor::Allocate(runner_->output(index).type,
                                              *runner_->OutputShape(index, {.frames = count})));
      answer.push_back({model_.outputs()[index].name, joined[index]});
    }
    for (int64_t frame = 0; frame < count; ++frame) {
      GRUVE_RETURN_IF_ERROR(Call(workspace));
      for (size_t index = 0; index < joined.size(); ++index) {
        if (!joined[index].IsDefined()) continue;
        const Tensor part = outputs_[index].At(std::ssize(steps_) - 1);
        Tensor place = joined[index];
        if (const int axis = analysis_.output_axes[index]; axis != kNoTimeAxis) {
          place = place.Slice(axis, frame * part.size(axis), part.size(axis));
        }
        GRUVE_RETURN_IF_ERROR(Copy(part, place));
      }
    }
    return answer;
  }

 private:
  absl::StatusOr<PreparedSteps> Prepare(size_t frame) const {
    return model_.streamer()->Prepare(frames_[frame], std::ssize(steps_), {});
  }

  absl::StatusOr<NamedTensors> AnswerLastWindow(Workspace& workspace) {
    while (position_ < frames_.size()) GRUVE_RETURN_IF_ERROR(Call(workspace));
    NamedTensors answer;
    for (size_t index = 0; index < outputs_.size(); ++index) {
      GRUVE_ASSIGN_OR_RETURN(Tensor last, CopyOf(outputs_[index].At(std::ssize(steps_) - 1).At(0)));
      answer.push_back({model_.outputs()[index].name, std::move(last)});
    }
    return answer;
  }

  absl::StatusOr<Tensor> AllocateRows(DataType type, const Shape& shape) const {
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(shape));
    GRUVE_ASSIGN_OR_RETURN(const Tensor all,
                           Tensor::Allocate(type, {std::ssize(steps_), dims.element_count()}));
    return all.View(dims.By(std::ssize(steps_), dims.element_count()));
  }

  absl::Status CutFrames(std::span<const NamedTensor> inputs) {
    // This checks the shapes.
    GRUVE_RETURN_IF_ERROR(model_.Prepare(inputs).status());
    std::vector<std::pair<NamedTensor, int>> stepped;
    std::optional<int64_t> count;
    for (const auto& [name, tensor] : inputs) {
      GRUVE_ASSIGN_OR_RETURN(const size_t index, FindPort(model_.inputs(), name));
      GRUVE_ASSIGN_OR_RETURN(Tensor copy, CopyOf(tensor));
      NamedTensor input = {model_.inputs()[index].name, std::move(copy)};
      const int axis = std::min(analysis_.input_axes[index], tensor.rank() - 1);
      if (analysis_.IsStateInput(static_cast<int>(index))) {
        given_state_.push_back(std::move(input));
        continue;
      }
      if (axis != kNoTimeAxis) count = std::min(tensor.size(axis), count.value_or(INT64_MAX));
      stepped.emplace_back(std::move(input), axis);
    }
    int64_t length = 1;
    if (model_.summary().audio) {
      GRUVE_ASSIGN_OR_RETURN(const NamedTensors row, AsOneRow(inputs));
      GRUVE_ASSIGN_OR_RETURN(const PreparedSteps whole, model_.streamer()->Prepare(row, 1, {}));
      length = whole.runner->block_size().frames;
    }
    frames_.resize(count.value_or(length) / length);
    if (frames_.empty()) return Invalid("the input has no frames");
    for (int64_t frame = 0; frame < std::ssize(frames_); ++frame) {
      for (const auto& [input, axis] : stepped) {
        const Tensor part =
            axis == kNoTimeAxis ? input.tensor : input.tensor.Slice(axis, frame * length, length);
        GRUVE_ASSIGN_OR_RETURN(Tensor rows, AllocateRows(part.type(), part.shape()));
        GRUVE_RETURN_IF_ERROR(Copy(part, rows));
        frames_[frame].push_back({input.name, std::move(rows)});
      }
    }
    return absl::OkStatus();
  }

  absl::Status Restart() {
    position_ = 0;
    for (std::vector<Tensor>* states : {&states_, &next_states_}) {
      states->resize(steps_.size());
      for (Tensor& state : *states) {
        GRUVE_ASSIGN_OR_RETURN(state, runner_->state_format()->Build(given_state_));
      }
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const StreamAnalysis& analysis_;
  std::shared_ptr<const StepRunner> runner_;
  NamedTensors given_state_;
  // For each step, the inputs of all the rows.
  std::vector<NamedTensors> frames_;
  size_t position_ = 0;
  std::vector<Tensor> outputs_;
  std::vector<Tensor> states_;
  std::vector<Tensor> next_states_;
  std::vector<StepRow> steps_;
  std::vector<StepRow*> batch_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<ModelWorkload>> ModelWorkload::Whole(
    const Model& model, std::span<const NamedTensor> inputs, int64_t rows) {
  if (rows < 1) return Invalid("there are ", rows, " rows, expected at least 1");
  auto workload = std::make_unique<WholeWorkload>(model);
  for (int64_t row = 0; row < rows; ++row) GRUVE_RETURN_IF_ERROR(workload->AddRow(inputs));
  return workload;
}

absl::StatusOr<std::unique_ptr<ModelWorkload>> ModelWorkload::Steps(
    const Model& model, std::span<const NamedTensor> inputs, int64_t rows) {
  if (rows < 1) return Invalid("there are ", rows, " rows, expected at least 1");
  if (model.streamer() == nullptr)
    return Invalid("it does not stream: ", model.analysis().obstacle);
  auto workload = std::make_unique<StepWorkload>(model, rows);
  GRUVE_RETURN_IF_ERROR(workload->Start(inputs));
  return workload;
}

}  // namespace gruve
