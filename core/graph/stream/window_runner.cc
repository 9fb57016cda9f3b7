#include "gruve/graph/stream/window_runner.h"

#include <algorithm>

#include "gruve/graph/planner.h"
#include "gruve/graph/run_rows.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// Runs `plan` for each item, and gives the error of an item that fails to its step.
template <typename Item, typename Write, typename Read>
void RunItemsOfSteps(const Plan& plan, std::span<Item> items, Workspace& workspace,
                     const Write& write, const Read& read) {
  std::vector<Item*> rows;
  rows.reserve(items.size());
  for (Item& item : items) {
    if (item.progress->step->status.ok()) rows.push_back(&item);
  }
  RunRows<Item>(plan, rows, workspace, write, read);
  for (const Item* item : rows) item->progress->step->status.Update(item->status);
}

}  // namespace

absl::StatusOr<std::shared_ptr<const WindowRunner>> WindowRunner::Make(
    const WindowGraphs& graphs, const StreamAnalysis& analysis, const InputShapes& shapes,
    PackedWeights& weights) {
  std::shared_ptr<WindowRunner> runner(new WindowRunner(analysis));
  const auto [window, hop] = *analysis.windows;
  GRUVE_ASSIGN_OR_RETURN(runner->frame_plan_,
                         MakePlan(graphs.per_frame, AsPlanInputs(shapes), weights));
  InputShapes window_shapes = shapes;
  for (size_t input = 0; input < shapes.size(); ++input) {
    const Value& value = runner->frame_plan_->inputs()[input];
    const int axis = analysis.input_axes[input];
    runner->input_layouts_.push_back(
        value.is_present() ? FrameLayout::Of(value.type, value.dims, axis) : FrameLayout());
    if (axis != kNoTimeAxis) window_shapes[input].reset();
  }
  NamedTensors state;
  for (size_t index = 0; index < graphs.feature_axes.size(); ++index) {
    const Value& feature = runner->frame_plan_->outputs()[index];
    const int axis = graphs.feature_axes[index];
    const FrameLayout& layout =
        runner->feature_layouts_.emplace_back(FrameLayout::Of(feature.type, feature.dims, axis));
    runner->feature_offsets_.push_back(runner->feature_offsets_.back() + layout.Bytes(1));
    Shape shape = feature.shape();
    shape[axis] = window;
    window_shapes.emplace_back(shape);
    shape[axis] = window - 1;
    GRUVE_ASSIGN_OR_RETURN(Tensor zeros, Repeated(0, feature.type, shape));
    state.push_back({graphs.per_frame.outputs[index].name, std::move(zeros)});
  }
  GRUVE_ASSIGN_OR_RETURN(state.emplace_back(), FrameShapesPiece(shapes));
  GRUVE_ASSIGN_OR_RETURN(Tensor count, Zeros({}, DataType::kInt64));
  state.push_back({kFramesPiece, std::move(count)});
  GRUVE_ASSIGN_OR_RETURN(StateFormat format, StateFormat::Of(state, AsPlanInputs(shapes)));
  runner->state_format_ = std::make_shared<const StateFormat>(std::move(format));
  GRUVE_ASSIGN_OR_RETURN(runner->window_plan_,
                         MakePlan(graphs.per_window, AsPlanInputs(window_shapes), weights));

  const int64_t blocks = CeilDivide(window, hop);
  runner->block_size_ = {hop, blocks * hop - window};
  for (const Value& output : runner->window_plan_->outputs()) {
    if (output.rank() + 2 > Dims::kMaxRank)
      return Unsupported("an output has too many axes to gain those of rows and windows");
    runner->outputs_.push_back({output.type, 0, {1, blocks - 1}});
  }
  runner->counts_vary_ = true;
  runner->frame_work_ =
      runner->frame_plan_->work() + runner->window_plan_->work() / static_cast<double>(hop);
  return runner;
}

std::optional<Shape> WindowRunner::OutputShape(int output, const StepTensors& step) const {
  Shape shape = window_plan_->outputs()[output].shape();
  shape.insert(shape.begin(), CeilDivide(step.frames, block_size_.frames));
  return shape;
}

FrameSpan WindowRunner::KeptFeatures(const Progress& progress, size_t feature) const {
  return {progress.step->next_state + state_format_->pieces()[feature].offset,
          progress.first - (window_ - 1), window_ - 1};
}

FrameSpan WindowRunner::NewFeatures(const Progress& progress, size_t feature) const {
  return {progress.features + feature_offsets_[feature] * progress.count, progress.first,
          progress.count};
}

// Copies the item's frame of an input, or all of an input without frames. One that is omitted is
// zero.
void WindowRunner::WriteInput(const Item& item, size_t input, std::byte* to) const {
  const StepRow& step = *item.progress->step;
  const Tensor& tensor = step.tensors->inputs[input];
  const FrameLayout& layout = input_layouts_[input];
  if (!tensor.IsDefined()) {
    std::fill_n(to, layout.Bytes(1), std::byte{0});
    return;
  }
  const FrameSpan from =
      time_axes_[input] == kNoTimeAxis
          ? layout.Row(tensor, step.row, item.frame, 1)
          : layout.Row(tensor, step.row, item.progress->first_of_step, step.tensors->frames);
  layout.CopyOverlap(from, {to, item.frame, 1});
}

void WindowRunner::RunFrames(std::span<Item> frames, Workspace& workspace) const {
  const Plan& plan = *frame_plan_;
  const auto write = [&](const Item& item, const Rows& rows, int64_t row) {
    for (size_t input = 0; input < time_axes_.size(); ++input) {
      if (time_axes_[input] != kNoTimeAxis)
        WriteInput(item, input, rows.Data(plan.inputs()[input], row));
    }
  };
  const auto read = [&](const Item& item, const Rows& rows, int64_t row) {
    for (size_t feature = 0; feature < feature_layouts_.size(); ++feature) {
      feature_layouts_[feature].CopyOverlap(
          {rows.Data(plan.outputs()[feature], row), item.frame, 1},
          NewFeatures(*item.progress, feature));
    }
  };
  RunItemsOfSteps(plan, frames, workspace, write, read);
}

void WindowRunner::RunWindows(std::span<Item> windows, Workspace& workspace) const {
  const Plan& plan = *window_plan_;
  const auto write = [&](const Item& item, const Rows& rows, int64_t row) {
    for (size_t input = 0; input < time_axes_.size(); ++input) {
      if (plan.inputs()[input].buffer >= 0)
        WriteInput(item, input, rows.Data(plan.inputs()[input], row));
    }
    for (size_t feature = 0; feature < feature_layouts_.size(); ++feature) {
      const FrameSpan to = {rows.Data(plan.inputs()[time_axes_.size() + feature], row),
                            item.frame + 1 - window_, window_};
      feature_layouts_[feature].CopyOverlap(KeptFeatures(*item.progress, feature), to);
      feature_layouts_[feature].CopyOverlap(NewFeatures(*item.progress, feature), to);
    }
  };
  const auto read = [&](const Item& item, const Rows& rows, int64_t row) {
    const StepRow& step = *item.progress->step;
    const int64_t place = WindowsIn(item.frame) - WindowsIn(item.progress->first_of_step);
    for (size_t index = 0; index < step.tensors->outputs.size(); ++index) {
      const Tensor& to = step.tensors->outputs[index];
      if (!to.IsDefined()) continue;
      const Value& output = plan.outputs()[index];
      std::copy_n(rows.Data(output, row), output.byte_count(),
                  to.data() + (step.row * to.size(1) + place) * output.byte_count());
    }
  };
  RunItemsOfSteps(plan, windows, workspace, write, read);
}

void WindowRunner::RunRound(std::span<Progress> rows, Workspace& workspace) const {
  std::vector<Item> frames;
  std::vector<Item> windows;
  for (const Progress& row : rows) {
    for (int64_t frame = row.first; frame < row.first + row.count; ++frame) {
      frames.push_back({&row, frame});
      if (WindowsIn(frame + 1) > WindowsIn(frame)) windows.push_back({&row, frame});
    }
  }
  std::vector<std::byte> features(frames.size() * feature_offsets_.back());
  std::byte* unused = features.data();
  for (Progress& row : rows)
    row.features = std::exchange(unused, unused + row.count * feature_offsets_.back());
  RunFrames(frames, workspace);
  RunWindows(windows, workspace);
  for (const Progress& row : rows) {
    for (size_t feature = 0; feature < feature_layouts_.size(); ++feature) {
      const FrameSpan kept = KeptFeatures(row, feature);
      const FrameSpan next = {kept.data, kept.first + row.count, kept.count};
      feature_layouts_[feature].CopyOverlap(kept, next);
      feature_layouts_[feature].CopyOverlap(NewFeatures(row, feature), next);
    }
  }
}

void WindowRunner::Advance(std::span<StepRow* const> rows, Workspace& workspace) const {
  // A round has about this many frames, which fills the batches and bounds the memory.
  constexpr int64_t kFramesInRound = 1024;
  std::vector<Progress> active;
  active.reserve(rows.size());
  for (StepRow* step : rows) {
    CopyState(*step);
    std::byte* count = step->next_state + state_format_->pieces().back().offset;
    const absl::StatusOr<int64_t> before = ReadFrameCount(count);
    step->status = before.status();
    if (!before.ok()) continue;
    const int64_t after = *reinterpret_cast<int64_t*>(count) = *before + step->tensors->frames;
    for (int output = 0; output < std::ssize(outputs_); ++output) {
      SetOutputFrames(*step, output, WindowsIn(after) - WindowsIn(*before));
    }
    active.push_back({step, *before, *before});
  }
  const auto frames_left = [](const Progress& row) {
    return row.first_of_step + row.step->tensors->frames - row.first;
  };
  while (true) {
    std::erase_if(active, [&](const Progress& row) {
      return frames_left(row) == 0 || !row.step->status.ok();
    });
    if (active.empty()) break;
    for (Progress& row : active) {
      if (row.first > row.first_of_step) row.step->status = row.step->CheckWanted();
      row.count = std::min(frames_left(row), CeilDivide(kFramesInRound, std::ssize(active)));
    }
    RunRound(active, workspace);
    for (Progress& row : active) row.first += row.count;
  }
  for (const StepRow* step : rows) {
    if (step->tensors->finishes) state_format_->Reset(step->next_state);
  }
}

}  // namespace gruve
