#include "gruve/graph/stream/block_runner.h"

#include <algorithm>

#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// The length of every sequence until its stream finishes. Twice this still fits an int64.
constexpr int64_t kEndlessLength = int64_t{1} << 61;

absl::StatusOr<Tensor> AllocateFrames(const FrameLayout& layout, int64_t frames) {
  return Tensor::Allocate(DataType::kUint8, {layout.Bytes(frames)});
}

}  // namespace

absl::StatusOr<std::shared_ptr<const BlockRunner>> BlockRunner::Make(const WholeModel& model,
                                                                     BlockSize size) {
  GRUVE_ASSIGN_OR_RETURN(BlockGraph block, MakeBlockGraph(model, size));
  std::shared_ptr<BlockRunner> runner(new BlockRunner(model, std::move(block)));
  runner->block_size_ = size;
  GRUVE_RETURN_IF_ERROR(runner->MakeFrameRunner());
  GRUVE_RETURN_IF_ERROR(runner->DescribeOutputs());
  return runner;
}

absl::Status BlockRunner::MakeFrameRunner() {
  InputShapes shapes = WithFrames(model_.shapes, model_.time_axes, block_size_.frames);
  NamedTensors state = block_.initial_state;
  count_piece_ = state.size();
  GRUVE_ASSIGN_OR_RETURN(Tensor count, Zeros({}, DataType::kInt64));
  state.push_back({kFramesPiece, std::move(count)});
  GRUVE_ASSIGN_OR_RETURN(state.emplace_back(), FrameShapesPiece(model_.shapes));
  for (int index = 0; index < std::ssize(shapes); ++index) {
    if (!shapes[index]) continue;
    const Port& port = model_.graph.inputs[index];
    const int axis = model_.time_axes[index];
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(*shapes[index]));
    Input& input = inputs_.emplace_back();
    input = {index, FrameLayout::Of(port.type, dims, axis), axis != kNoTimeAxis};
    if (input.has_time && block_size_.frames == 1) continue;
    input.piece = state.size();
    GRUVE_ASSIGN_OR_RETURN(Tensor zeros, Repeated(0, port.type, *shapes[index]));
    state.push_back({"input_" + port.name, std::move(zeros)});
  }
  GRUVE_ASSIGN_OR_RETURN(StateFormat format, StateFormat::Of(state, AsPlanInputs(model_.shapes)));

  shapes.emplace_back(Shape{std::ssize(block_.sequences)});
  for (const NamedTensor& piece : block_.initial_state) shapes.emplace_back(piece.tensor.shape());
  GRUVE_ASSIGN_OR_RETURN(
      blocks_, FrameRunner::Make(std::make_shared<StepGraph>(std::move(block_.step)),
                                 AsPlanInputs(shapes), std::move(format), model_.weights));
  state_format_ = blocks_->state_format();
  frame_work_ = blocks_->frame_work() / static_cast<double>(block_size_.frames);
  return absl::OkStatus();
}

absl::Status BlockRunner::DescribeOutputs() {
  GRUVE_ASSIGN_OR_RETURN(const std::vector<int64_t> tails, Tails(0));
  blocks_of_short_stream_ = BlocksOfShortStream(block_);
  max_frames_ = kMaxStreamFrames;
  counts_vary_ = block_size_.frames > 1;
  for (size_t index = 0; index < tails.size(); ++index) {
    max_frames_ = std::min(max_frames_, kEndlessLength / 2 / block_.sequences[index].per_block);
    const std::optional<int64_t>& delay = block_.sequences[index].awaited_delay;
    counts_vary_ |= delay && (*delay != 0 || tails[index] != 0);
  }
  for (int index = 0; index < model_.output_count; ++index) {
    const auto& [sequence, schedule] = block_.outputs[index];
    Output& output = outputs_.emplace_back(blocks_->output(index));
    if (sequence && output.schedule.per_block != schedule.per_block) {
      return absl::InternalError("an output has another frame rate than its block graph expects");
    }
    output.schedule = schedule;
    GRUVE_ASSIGN_OR_RETURN(const Dims dims, Dims::Packed(blocks_->ShapeFor(index, 1)));
    output_layouts_.push_back(FrameLayout::Of(output.type, dims, output.axis));
    const int64_t in_last_block = block_size_.frames > 1 ? schedule.per_block : 0;
    last_frames_.push_back(sequence ? schedule.delay + tails[*sequence] + in_last_block : 0);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int64_t>> BlockRunner::Tails(int64_t extra_frames) const {
  const MutexLock lock(mutex_);
  const auto [found, is_new] = tails_.try_emplace(extra_frames);
  if (is_new) found->second = SequenceTails(model_, block_, extra_frames);
  return found->second;
}

bool BlockRunner::IsRegular(int64_t frames) const {
  if (block_size_.BlocksIn(frames) >= blocks_of_short_stream_) return true;
  const MutexLock lock(mutex_);
  const auto [found, is_new] = is_regular_.try_emplace(frames);
  if (is_new) found->second = IsRegularAt(model_, block_, frames);
  return found->second;
}

std::optional<Shape> BlockRunner::OutputShape(int output, const StepTensors& step) const {
  const int axis = outputs_[output].axis;
  if (axis == kNoTimeAxis && step.frames == 0 && !counts_vary_) return std::nullopt;
  Shape shape = blocks_->ShapeFor(output, CeilDivide(step.frames, block_size_.frames));
  if (axis != kNoTimeAxis && step.finishes) shape[axis] += last_frames_[output];
  return shape;
}

// Sets the true lengths for a stream of `frames` frames, and adds the blocks that complete them.
absl::Status BlockRunner::ExtendToFinish(int64_t frames, BlockStep& blocks) const {
  const int64_t whole_blocks = blocks.end_block;
  const auto tails = Tails(frames - block_size_.FramesIn(whole_blocks));
  if (!tails.ok()) {
    return Invalid("the model takes no sequence of ", frames, " frames; send ",
                   block_size_.FramesIn(whole_blocks + 1) - frames, " more before the finish");
  }
  bool gives_frames = false;
  // An output without a time axis comes only from a block that runs.
  if (counts_vary_) blocks.end_block = std::max(blocks.end_block, blocks.first_block + 1);
  for (size_t index = 0; index < tails->size(); ++index) {
    const BlockGraph::Sequence& sequence = block_.sequences[index];
    const int64_t length = blocks.lengths[index] =
        whole_blocks * sequence.per_block + (*tails)[index];
    if (!sequence.awaited_delay) continue;
    const FrameSchedule schedule = {sequence.per_block, *sequence.awaited_delay};
    blocks.end_block = std::max(blocks.end_block, schedule.BlocksFor(length));
    gives_frames |= length > 0;
    blocks.is_too_short |= length < 1;
  }
  if (!gives_frames || IsRegular(frames)) return absl::OkStatus();
  return Invalid("a sequence of ", frames, " frames is too short for the model; send ",
                 block_size_.FramesIn(blocks_of_short_stream_) - frames, " more before the finish");
}

absl::StatusOr<int64_t> BlockRunner::FramesOfSequence(int output, int64_t frames) const {
  if (frames == 0) return 0;
  BlockStep whole = {.end_block = block_size_.BlocksIn(frames),
                     .lengths = std::vector<int64_t>(block_.sequences.size())};
  GRUVE_RETURN_IF_ERROR(ExtendToFinish(frames, whole));
  return std::max<int64_t>(whole.lengths[*block_.outputs[output].sequence], 0);
}

// Gives the blocks their part of an input, and keeps the rest in the next state.
absl::Status BlockRunner::GatherInput(const Input& input, int64_t frames_before,
                                      BlockStep& blocks) const {
  const StepRow& step = *blocks.step;
  const FrameLayout& layout = input.layout;
  std::byte* kept =
      input.piece ? step.next_state + state_format_->pieces()[*input.piece].offset : nullptr;
  const bool is_given = step.tensors->frames > 0;
  const bool is_omitted = is_given && !step.tensors->inputs[input.index].IsDefined();
  Tensor& gathered = blocks.tensors.inputs[input.index];
  if (!input.has_time) {
    if (is_omitted) {
      std::fill_n(kept, layout.Bytes(1), std::byte{0});
    } else if (is_given) {
      layout.CopyOverlap(layout.Row(step.tensors->inputs[input.index], step.row, 0, 1),
                         {kept, 0, 1});
    }
    gathered = Tensor::Borrow(DataType::kUint8, Dims::Of(layout.Bytes(1)), kept);
    return absl::OkStatus();
  }
  const FrameSpan given = is_given && !is_omitted
                              ? layout.Row(step.tensors->inputs[input.index], step.row,
                                           frames_before, step.tensors->frames)
                              : FrameSpan();
  const int64_t frames = blocks.tensors.frames * block_size_.frames;
  GRUVE_ASSIGN_OR_RETURN(gathered, AllocateFrames(layout, frames));
  const FrameSpan whole_blocks = {gathered.data(), block_size_.FramesIn(blocks.first_block),
                                  frames};
  if (kept != nullptr)
    layout.CopyOverlap({kept, whole_blocks.first, block_size_.frames}, whole_blocks);
  layout.CopyOverlap(given, whole_blocks);
  if (kept == nullptr) return absl::OkStatus();
  if (frames > 0) std::fill_n(kept, layout.Bytes(block_size_.frames), std::byte{0});
  layout.CopyOverlap(given, {kept, whole_blocks.first + frames, block_size_.frames});
  return absl::OkStatus();
}

absl::Status BlockRunner::Begin(StepRow& step, BlockStep& blocks) const {
  const StepTensors& tensors = *step.tensors;
  CopyState(step);
  std::byte* count = step.next_state + state_format_->pieces()[count_piece_].offset;
  GRUVE_ASSIGN_OR_RETURN(const int64_t before, ReadFrameCount(count, max_frames_));
  const int64_t after = *reinterpret_cast<int64_t*>(count) = before + tensors.frames;
  blocks = {&step, block_size_.BlocksIn(before), block_size_.BlocksIn(after),
            std::vector(block_.sequences.size(), kEndlessLength)};
  if (tensors.finishes && after > 0) GRUVE_RETURN_IF_ERROR(ExtendToFinish(after, blocks));

  blocks.tensors.frames = blocks.end_block - blocks.first_block;
  blocks.tensors.requester = tensors.requester;
  blocks.tensors.inputs.resize(model_.shapes.size());
  for (const Input& input : inputs_) GRUVE_RETURN_IF_ERROR(GatherInput(input, before, blocks));
  blocks.tensors.inputs.push_back(Tensor::Borrow(
      DataType::kInt64, Dims::Of(std::ssize(blocks.lengths)), blocks.lengths.data()));
  blocks.tensors.outputs.resize(tensors.outputs.size());
  for (size_t index = 0; index < tensors.outputs.size(); ++index) {
    if (!tensors.outputs[index].IsDefined()) continue;
    const Output& output = outputs_[index];
    const int64_t frames =
        output.axis == kNoTimeAxis ? 1 : blocks.tensors.frames * output.schedule.per_block;
    GRUVE_ASSIGN_OR_RETURN(blocks.tensors.outputs[index],
                           AllocateFrames(output_layouts_[index], frames));
  }
  blocks.row = {&blocks.tensors, 0, step.state, step.next_state};
  return absl::OkStatus();
}

void BlockRunner::TakeOutput(int index, const BlockStep& blocks) const {
  const StepRow& step = *blocks.step;
  const auto& [type, axis, schedule] = outputs_[index];
  const FrameLayout& layout = output_layouts_[index];
  const Tensor& destination = step.tensors->outputs[index];
  std::byte* computed = blocks.tensors.outputs[index].data();
  if (axis == kNoTimeAxis) {
    if (blocks.is_too_short || schedule.FramesAfter(blocks.end_block) == 0) return;
    layout.CopyOverlap({computed, 0, 1}, layout.Row(destination, step.row, 0, 1));
    return SetOutputFrames(step, index, 1);
  }
  const int64_t first = schedule.FramesAfter(blocks.first_block);
  const int64_t end = std::min(schedule.FramesAfter(blocks.end_block),
                               blocks.lengths[*block_.outputs[index].sequence]);
  layout.CopyOverlap({computed, blocks.first_block * schedule.per_block - schedule.delay,
                      blocks.tensors.frames * schedule.per_block},
                     layout.Row(destination, step.row, first, destination.size(axis + 1)), end);
  SetOutputFrames(step, index, std::max<int64_t>(end - first, 0));
}

void BlockRunner::Advance(std::span<StepRow* const> rows, Workspace& workspace) const {
  std::vector<BlockStep> steps(rows.size());
  std::vector<StepRow*> computed;
  computed.reserve(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) {
    rows[index]->status = Begin(*rows[index], steps[index]);
    if (rows[index]->status.ok()) computed.push_back(&steps[index].row);
  }
  blocks_->Advance(computed, workspace);
  for (size_t index = 0; index < rows.size(); ++index) {
    StepRow& step = *rows[index];
    step.status.Update(steps[index].row.status);
    if (!step.status.ok()) continue;
    for (int output = 0; output < std::ssize(step.tensors->outputs); ++output) {
      if (steps[index].tensors.frames > 0 && step.tensors->outputs[output].IsDefined())
        TakeOutput(output, steps[index]);
    }
    if (step.tensors->finishes) state_format_->Reset(step.next_state);
  }
}

}  // namespace gruve
