#include "gruve/graph/stream/step_runner.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "gruve/graph/planner.h"
#include "gruve/graph/run_rows.h"

namespace gruve {
namespace {

void CopyBlocks(const std::byte* from, int64_t from_stride, std::byte* to, int64_t to_stride,
                int64_t blocks, int64_t bytes) {
  for (int64_t block = 0; block < blocks && bytes > 0; ++block) {
    std::memcpy(to + block * to_stride, from + block * from_stride, bytes);
  }
}

// Fails the rows whose requester has gone. A request's rows are adjacent, so it is asked only once.
void FailUnwanted(std::span<StepRow* const> rows) {
  const StepTensors* wanted = nullptr;
  for (StepRow* row : rows) {
    if (row->tensors == wanted) continue;
    row->status = row->CheckWanted();
    if (row->status.ok()) wanted = row->tensors;
  }
}

}  // namespace

absl::StatusOr<std::shared_ptr<const StepRunner>> StepRunner::Make(const StepGraph& step,
                                                                   const StreamAnalysis& analysis,
                                                                   InputShapes shapes,
                                                                   StateFormat state_format,
                                                                   PackedWeights& weights) {
  std::shared_ptr<StepRunner> runner(new StepRunner(step, analysis, weights));
  runner->shapes_ = std::move(shapes);
  runner->state_format_ = std::make_shared<const StateFormat>(std::move(state_format));
  GRUVE_ASSIGN_OR_RETURN(runner->frame_plan_, runner->MakePassPlan(1));

  const auto layout_of = [](const Value& value, int axis) -> FrameLayout {
    if (axis == kNoTimeAxis || !value.is_present()) return {1, value.byte_count(), false};
    return {value.dims.CountBetween(0, axis),
            value.dims.CountBetween(axis, value.rank()) * ElementBytes(value.type), true};
  };
  const Plan& plan = *runner->frame_plan_;
  for (size_t input = 0; input < analysis.input_axes.size(); ++input) {
    runner->input_layouts_.push_back(layout_of(plan.inputs()[input], analysis.input_axes[input]));
  }
  for (int output = 0; output < std::ssize(plan.outputs()); ++output) {
    const int axis = runner->OutputAxis(output);
    if (axis >= plan.outputs()[output].rank()) return Invalid("one frame loses the time axis");
    runner->output_layouts_.push_back(layout_of(plan.outputs()[output], axis));
  }
  return runner;
}

int StepRunner::OutputAxis(int output) const {
  return output < std::ssize(analysis_.output_axes) ? analysis_.output_axes[output] : kNoTimeAxis;
}

Shape StepRunner::OutputShape(int output, int64_t frames) const {
  Shape shape = frame_plan_->outputs()[output].shape();
  if (const int axis = OutputAxis(output); axis != kNoTimeAxis) shape[axis] *= frames;
  return shape;
}

absl::StatusOr<std::shared_ptr<const Plan>> StepRunner::MakePassPlan(int64_t frames) const {
  std::vector<PlanInput> inputs = AsPlanInputs(WithFrames(shapes_, analysis_.input_axes, frames));
  GRUVE_ASSIGN_OR_RETURN(auto plan, MakePlan(step_.graph, inputs, weights_));
  // The copies in and out rely on these shapes.
  for (const StatePair& pair : step_.state) {
    const Value& before = plan->inputs()[pair.input];
    const Value& after = plan->outputs()[pair.output];
    if (before.type != after.type || !before.dims.Conforms(after.dims)) {
      return Invalid("state ", Quoted(step_.graph.inputs[pair.input].name), " goes in as ",
                     before.Describe(), " and comes out as ", after.Describe());
    }
  }
  for (int output = 0; frames > 1 && output < std::ssize(plan->outputs()); ++output) {
    if (plan->outputs()[output].shape() != OutputShape(output, frames)) {
      return Invalid("output ", Quoted(step_.graph.outputs[output].name),
                     " changes its layout with the number of frames");
    }
  }
  return plan;
}

absl::StatusOr<const Plan*> StepRunner::PlanFor(int64_t frames) const {
  if (frames == 1) return frame_plan_.get();
  const MutexLock lock(mutex_);
  std::shared_ptr<const Plan>& plan = plans_[std::countr_zero(static_cast<uint64_t>(frames))];
  if (plan == nullptr) {
    GRUVE_ASSIGN_OR_RETURN(plan, MakePassPlan(frames));
  }
  return plan.get();
}

double StepRunner::WorkInFullPasses(int64_t frames) const {
  const absl::StatusOr<const Plan*> plan = PlanFor(kFullPassFrames);
  return plan.ok() ? (*plan)->work() * static_cast<double>(frames) / kFullPassFrames : INFINITY;
}

void StepRunner::WriteRow(const Plan& plan, int64_t frames, const StepRow& step, const Rows& rows,
                          int64_t row) const {
  const StepTensors& tensors = *step.tensors;
  for (size_t input = 0; input < tensors.inputs.size(); ++input) {
    if (!tensors.inputs[input].IsDefined()) continue;
    const FrameLayout& frame_layout = input_layouts_[input];
    const auto [whole, part, start] = frame_layout.RangeFor(step, frames);
    CopyBlocks(tensors.inputs[input].data() + start, whole, rows.Data(plan.inputs()[input], row),
               part, frame_layout.blocks, part);
  }
  const std::byte* state = step.frames_done == 0 ? step.state : step.next_state;
  for (size_t index = 0; index < step_.state.size(); ++index) {
    const StateFormat::Piece& piece = state_format_->pieces()[index];
    std::copy_n(state + piece.offset, piece.bytes,
                rows.Data(plan.inputs()[step_.state[index].input], row));
  }
}

void StepRunner::ReadRow(const Plan& plan, int64_t frames, StepRow& step, const Rows& rows,
                         int64_t row) const {
  const StepTensors& tensors = *step.tensors;
  for (size_t output = 0; output < tensors.outputs.size(); ++output) {
    if (!tensors.outputs[output].IsDefined()) continue;
    const FrameLayout& frame_layout = output_layouts_[output];
    const auto [whole, part, start] = frame_layout.RangeFor(step, frames);
    CopyBlocks(rows.Data(plan.outputs()[output], row), part, tensors.outputs[output].data() + start,
               whole, frame_layout.blocks, part);
  }
  for (size_t index = 0; index < step_.state.size(); ++index) {
    const StateFormat::Piece& piece = state_format_->pieces()[index];
    std::copy_n(rows.Data(plan.outputs()[step_.state[index].output], row), piece.bytes,
                step.next_state + piece.offset);
  }
  step.frames_done += frames;
}

void StepRunner::Advance(std::span<StepRow* const> rows, Workspace& workspace) const {
  const auto frames_left = [](const StepRow* row) {
    return row->tensors->frames - row->frames_done;
  };
  const auto is_over = [&](StepRow* row) { return frames_left(row) == 0 || !row->status.ok(); };
  std::vector<StepRow*> active(rows.begin(), rows.end());
  while (true) {
    std::erase_if(active, is_over);
    FailUnwanted(active);
    std::erase_if(active, is_over);
    if (active.empty()) return;
    uint64_t shortest = analysis_.one_frame ? 1 : kFullPassFrames;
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

}  // namespace gruve
