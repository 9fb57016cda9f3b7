#include "gruve/graph/stream/frame_runner.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "gruve/graph/planner.h"
#include "gruve/graph/run_rows.h"

namespace gruve {
namespace {

// Fails the rows whose requester has gone. A request's rows are adjacent, so it is asked only once.
void FailUnwanted(std::span<StepRow* const> rows) {
  const StepTensors* wanted = nullptr;
  for (StepRow* row : rows) {
    if (row->tensors == wanted) continue;
    row->status = row->CheckWanted();
    if (row->status.ok()) wanted = row->tensors;
  }
}

int AxisOrNone(const std::vector<int>& axes, size_t index) {
  return index < axes.size() ? axes[index] : kNoTimeAxis;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const FrameRunner>> FrameRunner::Make(
    std::shared_ptr<const StepGraph> step, std::vector<PlanInput> inputs, StateFormat format,
    PackedWeights& weights) {
  std::shared_ptr<FrameRunner> runner(new FrameRunner(std::move(step), weights));
  runner->inputs_ = std::move(inputs);
  runner->state_format_ = std::make_shared<const StateFormat>(std::move(format));
  GRUVE_ASSIGN_OR_RETURN(runner->frame_plan_, runner->MakePassPlan(1));

  const auto layout_of = [](const Value& value, int axis) -> PortLayout {
    if (!value.is_present()) return {};
    PortLayout port = {FrameLayout::Of(value.type, value.dims, axis), axis != kNoTimeAxis};
    if (port.has_time) port.layout.frame_bytes *= value.size(axis);
    return port;
  };
  const Plan& plan = *runner->frame_plan_;
  runner->frame_work_ = plan.work();
  for (size_t input = 0; input < plan.inputs().size(); ++input) {
    runner->input_layouts_.push_back(
        layout_of(plan.inputs()[input], AxisOrNone(runner->step_->input_axes, input)));
  }
  for (size_t output = 0; output < plan.outputs().size(); ++output) {
    const Value& value = plan.outputs()[output];
    const int axis = AxisOrNone(runner->step_->output_axes, output);
    if (axis >= value.rank()) return Invalid("one frame loses the time axis");
    runner->output_layouts_.push_back(layout_of(value, axis));
    runner->outputs_.push_back({value.type, axis, {axis == kNoTimeAxis ? 1 : value.size(axis)}});
  }
  return runner;
}

Shape FrameRunner::ShapeFor(int output, int64_t frames) const {
  Shape shape = frame_plan_->outputs()[output].shape();
  if (const int axis = outputs_[output].axis; axis != kNoTimeAxis) shape[axis] *= frames;
  return shape;
}

std::optional<Shape> FrameRunner::OutputShape(int output, const StepTensors& step) const {
  if (step.frames == 0 && outputs_[output].axis == kNoTimeAxis) return std::nullopt;
  return ShapeFor(output, step.frames);
}

absl::StatusOr<std::shared_ptr<const Plan>> FrameRunner::MakePassPlan(int64_t frames) const {
  std::vector<PlanInput> inputs = inputs_;
  for (size_t input = 0; input < inputs.size(); ++input) {
    const int axis = AxisOrNone(step_->input_axes, input);
    if (inputs[input].shape && axis != kNoTimeAxis) (*inputs[input].shape)[axis] *= frames;
  }
  StatePorts state;
  for (const StatePair& pair : step_->state) {
    state.inputs.push_back(pair.input);
    if (AxisOrNone(step_->output_axes, pair.output) == kNoTimeAxis)
      state.outputs.push_back(pair.output);
  }
  GRUVE_ASSIGN_OR_RETURN(auto plan, MakeStepPlan(step_->graph, inputs, state, weights_));
  // The copies in and out rely on these shapes.
  for (const StatePair& pair : step_->state) {
    const Value& before = plan->inputs()[pair.input];
    const Value& after = plan->outputs()[pair.output];
    if (before.type != after.type || !before.dims.Conforms(after.dims)) {
      return Invalid("state ", Quoted(step_->graph.inputs[pair.input].name), " goes in as ",
                     before.Describe(), " and comes out as ", after.Describe());
    }
  }
  for (int output = 0; frames > 1 && output < std::ssize(plan->outputs()); ++output) {
    if (plan->outputs()[output].shape() != ShapeFor(output, frames)) {
      return Invalid("output ", Quoted(step_->graph.outputs[output].name),
                     " changes its layout with the number of frames");
    }
  }
  return plan;
}

absl::StatusOr<const Plan*> FrameRunner::PlanFor(int64_t frames) const {
  if (frames == 1) return frame_plan_.get();
  const MutexLock lock(mutex_);
  std::shared_ptr<const Plan>& plan = plans_[std::countr_zero(static_cast<uint64_t>(frames))];
  if (plan == nullptr) {
    GRUVE_ASSIGN_OR_RETURN(plan, MakePassPlan(frames));
  }
  return plan.get();
}

double FrameRunner::WorkInFullPasses(int64_t frames) const {
  const absl::StatusOr<const Plan*> plan = PlanFor(kFullPassFrames);
  return plan.ok() ? (*plan)->work() * static_cast<double>(frames) / kFullPassFrames : INFINITY;
}

void FrameRunner::WriteRow(const Plan& plan, int64_t frames, const StepRow& step, const Rows& rows,
                           int64_t row) const {
  const StepTensors& tensors = *step.tensors;
  for (size_t input = 0; input < tensors.inputs.size(); ++input) {
    if (!tensors.inputs[input].IsDefined() || plan.inputs()[input].is_constant()) continue;
    const PortLayout& port = input_layouts_[input];
    port.layout.CopyOverlap(port.InStep(tensors.inputs[input], step),
                            port.InPass(rows.Data(plan.inputs()[input], row), step, frames));
  }
  const std::byte* state = step.frames_done == 0 ? step.state : step.next_state;
  for (size_t index = 0; index < step_->state.size(); ++index) {
    const StateFormat::Piece& piece = state_format_->pieces()[index];
    plan.WriteInput(step_->state[index].input, state + piece.offset, rows, row);
  }
}

void FrameRunner::ReadRow(const Plan& plan, int64_t frames, StepRow& step, const Rows& rows,
                          int64_t row) const {
  const StepTensors& tensors = *step.tensors;
  for (size_t output = 0; output < tensors.outputs.size(); ++output) {
    if (!tensors.outputs[output].IsDefined()) continue;
    const PortLayout& port = output_layouts_[output];
    const FrameSpan to = port.InStep(tensors.outputs[output], step);
    if (port.has_time) {
      port.layout.CopyOverlap(port.InPass(rows.Data(plan.outputs()[output], row), step, frames),
                              to);
    } else {
      plan.ReadOutput(static_cast<int>(output), rows, row, to.data);
    }
  }
  std::byte* next = step.next_state;
  // The plan still reads the old state, so it cannot be overwritten a part at a time.
  const bool is_detoured =
      plan.reads_inputs_in_place() && (step.frames_done > 0 || step.state == next);
  if (is_detoured) {
    const auto memory = rows.scratch().Reserve(state_format_->bytes());
    step.status = memory.status();
    if (!memory.ok()) return;
    next = memory->data();
  }
  const std::span pieces = std::span(state_format_->pieces()).first(step_->state.size());
  for (size_t index = 0; index < pieces.size(); ++index)
    plan.ReadOutput(step_->state[index].output, rows, row, next + pieces[index].offset);
  for (size_t index = 0; is_detoured && index < pieces.size(); ++index)
    std::copy_n(next + pieces[index].offset, pieces[index].bytes,
                step.next_state + pieces[index].offset);
  step.frames_done += frames;
}

void FrameRunner::RunPasses(std::vector<StepRow*> active, Workspace& workspace) const {
  const auto frames_left = [](const StepRow* row) {
    return row->tensors->frames - row->frames_done;
  };
  const auto is_over = [&](StepRow* row) { return frames_left(row) == 0 || !row->status.ok(); };
  while (true) {
    std::erase_if(active, is_over);
    FailUnwanted(active);
    std::erase_if(active, is_over);
    if (active.empty()) return;
    uint64_t shortest = step_->takes_one_frame ? 1 : kFullPassFrames;
    for (const StepRow* row : active) shortest = std::min<uint64_t>(shortest, frames_left(row));
    const auto frames = static_cast<int64_t>(std::bit_floor(shortest));

    const absl::StatusOr<const Plan*> found = PlanFor(frames);
    if (!found.ok()) {
      for (StepRow* row : active) row->status = found.status();
      return;
    }
    const Plan& plan = **found;
    RunRows<StepRow>(
        plan, active, workspace,
        [&](StepRow& step, const Rows& all, int64_t row) {
          WriteRow(plan, frames, step, all, row);
        },
        [&](StepRow& step, const Rows& all, int64_t row) {
          ReadRow(plan, frames, step, all, row);
        });
  }
}

void FrameRunner::Advance(std::span<StepRow* const> rows, Workspace& workspace) const {
  RunPasses({rows.begin(), rows.end()}, workspace);
  for (const StepRow* row : rows) {
    if (row->tensors->finishes) state_format_->Reset(row->next_state);
  }
}

}  // namespace gruve
