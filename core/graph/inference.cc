#include "gruve/graph/inference.h"

#include <algorithm>

#include "gruve/graph/run_rows.h"
#include "gruve/graph/trace.h"

namespace gruve {
namespace {

// A serial copy would add a tenth to the time of a large batch on two threads.
void CopyInParallel(const std::byte* from, int64_t bytes, std::byte* to, Scratch& scratch) {
  constexpr int64_t kMinPartBytes = 512 << 10;
  BorrowedThreads threads(scratch, bytes / kMinPartBytes);
  const int64_t parts = threads.size();
  const auto copy = [=](int64_t part, int /*thread*/, Scratch& /*own*/) {
    const int64_t first = bytes * part / parts;
    std::copy(from + first, from + bytes * (part + 1) / parts, to + first);
    return absl::OkStatus();
  };
  (parts == 1 ? copy(0, 0, scratch) : threads.ForEach(parts, copy)).IgnoreError();
}

}  // namespace

Inference Inference::Whole(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs,
                           int64_t frames) {
  Inference inference;
  inference.tensors_.frames = frames;
  inference.plan_ = std::move(plan);
  inference.whole_inputs_ = std::move(inputs);
  return inference;
}

Inference Inference::BatchOfWhole(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs,
                                  int64_t frames, int64_t count, bool adds_axis) {
  Inference inference = Whole(std::move(plan), std::move(inputs), frames);
  inference.count_ = count;
  inference.adds_axis_ = adds_axis;
  return inference;
}

absl::StatusOr<Inference> Inference::InSteps(const GraphStreamer& streamer,
                                             const StreamAnalysis& analysis,
                                             std::vector<Tensor> inputs) {
  if (!analysis.has_step_graph()) return absl::InternalError("the model has no step graph");
  NamedTensors state;
  for (size_t index = 0; index < analysis.state.size(); ++index) {
    Tensor given = std::exchange(inputs[analysis.state[index].input], {});
    if (given.IsDefined())
      state.push_back({streamer.default_format()->pieces()[index].name, given});
  }
  for (Tensor& input : inputs) input = input.View(input.dims().By(1));
  GRUVE_ASSIGN_OR_RETURN(PreparedSteps steps, streamer.PrepareMatched(std::move(inputs)));

  Inference inference;
  GRUVE_RETURN_IF_ERROR(inference.StartSteps(std::move(steps), state));
  return inference;
}

absl::StatusOr<Inference> Inference::InOneStep(const Streamer& streamer,
                                               std::span<const NamedTensor> inputs,
                                               int output_count) {
  GRUVE_ASSIGN_OR_RETURN(const NamedTensors rows, AsOneRow(inputs));
  GRUVE_ASSIGN_OR_RETURN(PreparedSteps steps, streamer.Prepare(rows, 1, {}));
  steps.tensors.finishes = true;
  Inference inference;
  GRUVE_RETURN_IF_ERROR(inference.StartSteps(std::move(steps), {}));
  for (int output = 0; output < output_count; ++output) {
    GRUVE_ASSIGN_OR_RETURN(inference.finished_frames_.emplace_back(),
                           inference.runner_->FramesOfSequence(output, inference.frames()));
  }
  return inference;
}

absl::Status Inference::StartSteps(PreparedSteps steps, std::span<const NamedTensor> state) {
  runner_ = std::move(steps.runner);
  tensors_ = std::move(steps.tensors);
  GRUVE_ASSIGN_OR_RETURN(state_, runner_->state_format()->Build(state));
  return absl::OkStatus();
}

void Inference::PreferStepsIfLong(const GraphStreamer& streamer, const StreamAnalysis& analysis) {
  constexpr int64_t kMinFrames = 512;
  constexpr int64_t kMinBytes = 8 << 20;
  constexpr double kMinWork = 1e10;
  if (frames() < kMinFrames || (plan_->row_bytes() < kMinBytes && work() < kMinWork)) return;
  // The streaming proof does not cover longer sequences, so they must run whole.
  if (frames() > kMaxProofFrames) return;
  for (int input = 0; input < std::ssize(whole_inputs_); ++input) {
    const bool is_zeros = plan_->inputs()[input].is_constant();
    if (is_zeros && !analysis.IsStateInput(input)) return;
  }
  absl::StatusOr<Inference> steps = InSteps(streamer, analysis, whole_inputs_);
  // Every pass repeats what does not depend on time, and copies the state.
  if (!steps.ok() ||
      static_cast<const FrameRunner&>(*steps->runner_).WorkInFullPasses(frames()) > 2 * work()) {
    return;
  }
  own_outputs_ = static_cast<int>(analysis.output_axes.size());
  for (int output = 0; output < own_outputs_; ++output) {
    if (steps->OutputShape(output) != OutputShape(output)) return;
  }
  runner_ = std::move(steps->runner_);
  tensors_ = std::move(steps->tensors_);
  state_ = std::move(steps->state_);
}

DataType Inference::OutputType(int output) const {
  return plan_ ? plan_->outputs()[output].type : runner_->output(output).type;
}

Shape Inference::OutputShape(int output) const {
  if (!plan_ && finished_frames_.empty()) {
    return static_cast<const FrameRunner&>(*runner_).ShapeFor(output, tensors_.frames);
  }
  if (!plan_) {
    Shape shape = runner_->OutputShape(output, tensors_).value();
    shape[runner_->output(output).axis] = finished_frames_[output];
    return shape;
  }
  Shape shape = plan_->outputs()[output].shape();
  if (count_ == 1 && !adds_axis_) return shape;
  if (adds_axis_ || shape.empty() || shape[0] != 1) shape.insert(shape.begin(), 1);
  shape[0] = count_;
  return shape;
}

void Inference::SetDestination(int output, Tensor tensor) {
  if (plan_ && output >= own_outputs_) runner_ = nullptr;
  if (output >= std::ssize(tensors_.outputs)) tensors_.outputs.resize(output + 1);
  tensors_.outputs[output] =
      tensors_.finishes ? tensor.View(tensor.dims().By(1)) : std::move(tensor);
}

double Inference::work() const {
  return plan_ ? plan_->work() * static_cast<double>(count_)
               : runner_->frame_work() * static_cast<double>(tensors_.frames);
}

const void* Inference::batch_key() const {
  return runner_ ? static_cast<const void*>(runner_.get()) : plan_.get();
}

void Inference::RunAll(std::span<Inference* const> inferences, Workspace& workspace) {
  std::vector<Inference*> sorted(inferences.begin(), inferences.end());
  std::ranges::sort(sorted, {}, &Inference::batch_key);
  for (auto first = sorted.begin(); first != sorted.end();) {
    const auto last =
        std::ranges::upper_bound(sorted, (*first)->batch_key(), {}, &Inference::batch_key);
    ((*first)->runner_ ? RunInSteps : RunWhole)({first, last}, workspace);
    first = last;
  }
}

void Inference::RunWhole(std::span<Inference* const> batch, Workspace& workspace) {
  struct Part {
    Inference* inference;
    int64_t index;
    absl::Status status;

    absl::Status CheckWanted() const { return inference->CheckWanted(); }
  };
  const Plan& plan = *batch[0]->plan_;
  const auto write = [&](const Part& part, const Rows& rows, int64_t row) {
    for (size_t index = 0; index < plan.inputs().size(); ++index) {
      const Value& input = plan.inputs()[index];
      if (input.buffer < 0) continue;
      CopyInParallel(part.inference->whole_inputs_[index].data() + part.index * input.byte_count(),
                     input.byte_count(), rows.Data(input, row), rows.scratch());
    }
  };
  const auto read = [&](const Part& part, const Rows& rows, int64_t row) {
    const std::vector<Tensor>& destinations = part.inference->tensors_.outputs;
    for (size_t index = 0; index < destinations.size(); ++index) {
      if (!destinations[index].IsDefined()) continue;
      const Value& output = plan.outputs()[index];
      CopyInParallel(rows.Data(output, row), output.byte_count(),
                     destinations[index].data() + part.index * output.byte_count(), rows.scratch());
    }
  };
  std::vector<Part> parts;
  parts.reserve(batch.size());
  for (Inference* inference : batch) {
    for (int64_t index = 0; index < inference->count_; ++index) parts.push_back({inference, index});
  }
  std::vector<Part*> rows(parts.size());
  std::ranges::transform(parts, rows.begin(), [](Part& part) { return &part; });
  RunRows<Part>(plan, rows, workspace, write, read);
  for (const Part& part : parts) part.inference->status.Update(part.status);
}

void Inference::RunInSteps(std::span<Inference* const> batch, Workspace& workspace) {
  std::vector<StepRow> steps(batch.size());
  std::vector<StepRow*> rows;
  for (size_t index = 0; index < batch.size(); ++index) {
    const Inference& inference = *batch[index];
    steps[index] = {&inference.tensors_, 0, inference.state_.data(), inference.state_.data()};
    rows.push_back(&steps[index]);
  }
  batch[0]->runner_->Advance(rows, workspace);
  for (size_t index = 0; index < batch.size(); ++index) batch[index]->status = steps[index].status;
}

absl::StatusOr<NamedTensors> Inference::RunAlone(std::span<const Port> ports,
                                                 Workspace& workspace) {
  NamedTensors outputs;
  for (int index = 0; index < std::ssize(ports); ++index) {
    GRUVE_ASSIGN_OR_RETURN(const Tensor tensor,
                           Tensor::Allocate(OutputType(index), OutputShape(index)));
    SetDestination(index, tensor);
    outputs.push_back({ports[index].name, tensor});
  }
  RunAll(std::array{this}, workspace);
  GRUVE_RETURN_IF_ERROR(status);
  return outputs;
}

}  // namespace gruve
