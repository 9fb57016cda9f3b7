#include "gruve/audio/stage.h"

#include <algorithm>

#include "gruve/audio/history.h"
#include "gruve/audio/kernels.h"
#include "gruve/graph/profile/profile.h"
#include "gruve/graph/stream/frame_copy.h"
#include "gruve/tensor/copy.h"

namespace gruve {

absl::StatusOr<AudioStage> AudioStage::Make(std::shared_ptr<const Model> model,
                                            AudioSettings settings, std::string prefix) {
  GRUVE_RETURN_IF_ERROR(CheckSampleRate(settings.sample_rate));
  if (settings.hop > settings.size) {
    return Invalid(R"("hop" is )", settings.hop, R"(, expected at most "size", )", settings.size,
                   ", or samples would be skipped");
  }
  AudioStage stage;
  GRUVE_ASSIGN_OR_RETURN(stage.layout_, BlockLayout::Fit(*model, settings));
  if (settings.features == AudioFeatures::kLogMel) {
    settings.mel.bands = stage.layout_.features.element_count();
  }
  if (settings.window || settings.features != AudioFeatures::kSamples) {
    GRUVE_ASSIGN_OR_RETURN(stage.to_features_, BlockTransform::ToFeatures(settings));
  }
  // A model that gives one hop of plain samples has done any overlap-adding itself.
  if (const std::optional<size_t> output = stage.layout_.audio_output;
      output && (stage.to_features_ ||
                 stage.layout_.outputs[*output].entry.element_count() != settings.hop)) {
    GRUVE_ASSIGN_OR_RETURN(stage.to_samples_, BlockTransform::ToSamples(settings));
  }
  stage.model_ = std::move(model);
  stage.settings_ = std::move(settings);
  stage.prefix_ = std::move(prefix);
  GRUVE_RETURN_IF_ERROR(stage.MakeStateFormat());
  return stage;
}

absl::Status AudioStage::MakeStateFormat() {
  const StateFormat& own = *layout_.runner->state_format();
  NamedTensors pieces = own.Views(own.initial());
  if (const std::vector<float>& first_values = settings_.initial_state; !first_values.empty()) {
    if (pieces.size() != 1 || pieces[0].tensor.type() != DataType::kFloat32 ||
        pieces[0].tensor.element_count() < std::ssize(first_values)) {
      return Invalid("its ", first_values.size(), " initial values do not fit the state, which is ",
                     own.Describe());
    }
    GRUVE_ASSIGN_OR_RETURN(pieces[0].tensor, CopyOf(pieces[0].tensor));
    std::ranges::copy(first_values, pieces[0].tensor.data<float>());
  }
  const auto add = [&](std::string name, DataType type, const Shape& shape) -> absl::Status {
    GRUVE_ASSIGN_OR_RETURN(Tensor zeros, Repeated(0, type, shape));
    pieces.push_back({std::move(name), std::move(zeros)});
    return absl::OkStatus();
  };
  GRUVE_RETURN_IF_ERROR(add("audio_history", DataType::kFloat32, {settings_.size}));
  GRUVE_RETURN_IF_ERROR(
      add("audio_overlap", DataType::kFloat32, {to_samples_ ? settings_.size - settings_.hop : 0}));
  for (const auto& [index, shape] : layout_.other_inputs) {
    const Port& port = model_->inputs()[index];
    GRUVE_RETURN_IF_ERROR(add("audio_input_" + port.name, port.type, shape));
  }
  GRUVE_ASSIGN_OR_RETURN(state_format_, StateFormat::Of(pieces));
  return absl::OkStatus();
}

std::span<float> AudioStage::FloatPiece(size_t piece, const Row& row) const {
  const StateFormat::Piece& place = state_format_.pieces()[piece];
  return {reinterpret_cast<float*>(row.next_state + place.offset), place.bytes / sizeof(float)};
}

int64_t AudioStage::OtherInputOffset(size_t input) const {
  return state_format_.pieces()[overlap_piece() + 1 + input].offset;
}

double AudioStage::work() const {
  const double block =
      layout_.runner->frame_work() * static_cast<double>(layout_.frames_per_block) +
      (to_features_ ? to_features_->work() : 0) + (to_samples_ ? to_samples_->work() : 0);
  return block / static_cast<double>(settings_.hop);
}

double AudioStage::HopSeconds(size_t output) const {
  return static_cast<double>(settings_.hop * layout_.runner->block_size().frames) /
         static_cast<double>(settings_.sample_rate * layout_.outputs[output].schedule.per_block);
}

double AudioStage::DelaySeconds(size_t output) const {
  const BlockSize& stride = layout_.runner->block_size();
  const FrameSchedule& schedule = layout_.outputs[output].schedule;
  // A sample waits longest if it is in the first of the frames that come out together.
  const int64_t samples =
      output == layout_.audio_output
          ? (stride.FramesIn(1) + schedule.delay - 1) * settings_.hop + settings_.size
          : stride.FramesIn(schedule.BlocksFor(1)) * settings_.hop;
  return static_cast<double>(samples) / static_cast<double>(settings_.sample_rate);
}

int64_t AudioStage::EntriesAfter(size_t output, int64_t blocks) const {
  return layout_.outputs[output].schedule.FramesAfter(
      layout_.runner->block_size().BlocksIn(blocks));
}

// Returns how many blocks the model must take to give everything for a signal of `samples`.
absl::StatusOr<int64_t> AudioStage::BlocksOfSignal(int64_t samples) const {
  // A model with a stride may take only some lengths, so silence is added until it does.
  constexpr int64_t kMaxSilentBlocks = 4096;
  if (samples == 0) return 0;
  const int64_t overlap = layout_.audio_output ? settings_.size - settings_.hop : 0;
  const int64_t needed = CeilDivide(samples + overlap, settings_.hop);
  if (!layout_.runner->counts_vary()) return needed;
  const int output = layout_.outputs[layout_.audio_output.value_or(0)].index;
  for (int64_t blocks = needed; blocks <= needed + kMaxSilentBlocks; ++blocks) {
    const absl::StatusOr<int64_t> frames = layout_.runner->FramesOfSequence(output, blocks);
    if (frames.ok() && (!layout_.audio_output || *frames >= needed)) return blocks;
  }
  return Invalid("the model takes no sequence of about ", needed, " blocks");
}

absl::StatusOr<int64_t> AudioStage::EntriesOfSignal(size_t output, int64_t samples) const {
  const BlockLayout::Output& wanted = layout_.outputs[output];
  const int64_t of_signal =
      CeilDivide(CeilDivide(samples, settings_.hop) * wanted.schedule.per_block,
                 layout_.runner->block_size().frames);
  if (!layout_.runner->counts_vary()) return of_signal;
  GRUVE_ASSIGN_OR_RETURN(const int64_t blocks, BlocksOfSignal(samples));
  GRUVE_ASSIGN_OR_RETURN(const int64_t given,
                         layout_.runner->FramesOfSequence(wanted.index, blocks));
  return std::min(given, of_signal);
}

absl::Status AudioStage::CutBlocks(RowBlocks& blocks) const {
  Row& row = *blocks.row;
  const int64_t end = row.taken + std::ssize(row.samples);
  int64_t end_block = end / settings_.hop;
  if (row.finishes) {
    GRUVE_ASSIGN_OR_RETURN(end_block, BlocksOfSignal(end));
  }
  blocks.first = row.taken / settings_.hop;
  blocks.count = end_block - blocks.first;
  row.entries.resize(layout_.outputs.size());
  if (row.state != row.next_state) {
    // The model's own state is large, and its first step writes all of that.
    const int64_t start = blocks.count > 0 ? layout_.runner->state_format()->bytes() : 0;
    std::copy(row.state + start, row.state + state_format_.bytes(), row.next_state + start);
  }
  for (size_t input = 0; input < row.other_inputs.size(); ++input) {
    std::copy_n(row.other_inputs[input], state_format_.pieces()[overlap_piece() + 1 + input].bytes,
                row.next_state + OtherInputOffset(input));
  }
  blocks.signal = ExtendHistory(FloatPiece(history_piece(), row), row.samples,
                                std::max<int64_t>(end_block * settings_.hop - end, 0));
  return absl::OkStatus();
}

absl::Status AudioStage::ComputeFeatures(std::span<RowBlocks> rows, Workspace& workspace) const {
  const ProfiledPart timed(workspace.profile, "AudioFeatures");
  const int64_t width = layout_.features.element_count();
  std::vector<BlockTransform::Block> transformed;
  transformed.reserve(rows.size());
  for (RowBlocks& blocks : rows) {
    blocks.row->status.Update(CutBlocks(blocks));
    if (!blocks.row->status.ok()) continue;
    blocks.features.resize(blocks.count * width);
    for (int64_t block = 0; block < blocks.count; ++block) {
      // The signal starts with a history of one block.
      const float* samples =
          &blocks.signal[(blocks.first + block + 1) * settings_.hop - blocks.row->taken];
      if (to_features_) {
        transformed.push_back({samples, &blocks.features[block * width]});
      } else {
        std::copy_n(samples, width, &blocks.features[block * width]);
      }
    }
  }
  return to_features_ ? to_features_->Run(transformed, workspace) : absl::OkStatus();
}

absl::Status AudioStage::GatherInputs(std::span<RowBlocks* const> rows, int64_t count,
                                      StepTensors& tensors) const {
  const int64_t width = layout_.features.element_count();
  const FrameLayout frames =
      FrameLayout::Of(DataType::kFloat32, layout_.features, layout_.features_axis);
  tensors.inputs.resize(model_->inputs().size());
  Tensor& features = tensors.inputs[layout_.input];
  GRUVE_ASSIGN_OR_RETURN(features,
                         Tensor::Allocate(DataType::kFloat32, {std::ssize(rows), count * width}));
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    for (int64_t block = 0; block < count; ++block) {
      float* from = &rows[row]->features[(rows[row]->done + block) * width];
      frames.CopyOverlap({reinterpret_cast<std::byte*>(from), block, 1},
                         frames.Row(features, row, 0, count));
    }
  }
  for (size_t input = 0; input < layout_.other_inputs.size(); ++input) {
    const int64_t bytes = state_format_.pieces()[overlap_piece() + 1 + input].bytes;
    Tensor& values = tensors.inputs[layout_.other_inputs[input].index];
    GRUVE_ASSIGN_OR_RETURN(values, Tensor::Allocate(DataType::kUint8, {std::ssize(rows), bytes}));
    for (size_t row = 0; row < rows.size(); ++row) {
      std::copy_n(rows[row]->row->next_state + OtherInputOffset(input), bytes,
                  values.data() + row * bytes);
    }
  }
  return absl::OkStatus();
}

void AudioStage::TakeEntries(const StepRow& step, int64_t count, Row& row) const {
  for (size_t index = 0; index < layout_.outputs.size(); ++index) {
    const BlockLayout::Output& output = layout_.outputs[index];
    const Tensor& tensor = step.tensors->outputs[output.index];
    const Tensor& counts = step.tensors->output_frames[output.index];
    const int64_t given = counts.IsDefined() ? counts.data<int64_t>()[step.row] : count;
    const FrameLayout frames = FrameLayout::Of(output.type, tensor.dims().Next(), output.axis);
    const FrameSpan from = frames.Row(
        tensor, step.row, 0, output.axis == kNoTimeAxis ? 1 : tensor.size(output.axis + 1));
    std::vector<std::byte>& entries = row.entries[index];
    const size_t start = entries.size();
    entries.resize(start + frames.Bytes(given));
    for (int64_t entry = 0; entry < given; ++entry) {
      frames.CopyOverlap(from, {entries.data() + start + frames.Bytes(entry), entry, 1});
    }
  }
}

absl::Status AudioStage::StepModel(std::span<RowBlocks* const> rows, int64_t count,
                                   Workspace& workspace) const {
  const StepRunner& runner = *layout_.runner;
  StepTensors tensors = {.frames = count * layout_.frames_per_block, .finishes = count == 0};
  if (count > 0) GRUVE_RETURN_IF_ERROR(GatherInputs(rows, count, tensors));
  for (const BlockLayout::Output& output : layout_.outputs) {
    GRUVE_RETURN_IF_ERROR(runner.AllocateRows(output.index, std::ssize(rows), tensors));
  }
  std::vector<StepRow> steps(rows.size());
  std::vector<StepRow*> batch(rows.size());
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    const Row& row = *rows[index]->row;
    const bool is_first = count > 0 && rows[index]->done == 0;
    steps[index] = {&tensors, index, is_first ? row.state : row.next_state, row.next_state};
    batch[index] = &steps[index];
  }
  runner.Advance(batch, workspace);
  for (size_t index = 0; index < rows.size(); ++index) {
    Row& row = *rows[index]->row;
    row.status = steps[index].status;
    if (row.status.ok()) TakeEntries(steps[index], count, row);
    rows[index]->done += count;
  }
  return absl::OkStatus();
}

void AudioStage::RunModel(std::span<RowBlocks> rows, Workspace& workspace) const {
  constexpr int64_t kMaxBlocksInStep = 1024;
  std::vector<RowBlocks*> active;
  const auto step = [&](int64_t count) {
    const absl::Status status = StepModel(active, count, workspace);
    for (const RowBlocks* blocks : active) blocks->row->status.Update(status);
  };
  while (true) {
    active.clear();
    int64_t count = layout_.features_axis == kNoTimeAxis ? 1 : kMaxBlocksInStep;
    for (RowBlocks& blocks : rows) {
      if (!blocks.row->status.ok() || blocks.done == blocks.count) continue;
      active.push_back(&blocks);
      count = std::min(count, blocks.count - blocks.done);
    }
    if (active.empty()) break;
    step(count);
  }
  if (!layout_.runner->counts_vary()) return;
  for (RowBlocks& blocks : rows) {
    if (blocks.row->status.ok() && blocks.row->finishes) active.push_back(&blocks);
  }
  if (!active.empty()) step(0);
}

// The blocks that only complete the audio, or a length that the model takes, get no entries.
absl::Status AudioStage::DropEntriesPastEnd(const RowBlocks& blocks) const {
  Row& row = *blocks.row;
  for (size_t output = 0; output < layout_.outputs.size(); ++output) {
    if (output == layout_.audio_output) continue;
    GRUVE_ASSIGN_OR_RETURN(const int64_t total,
                           EntriesOfSignal(output, row.taken + std::ssize(row.samples)));
    const int64_t bytes =
        (total - EntriesAfter(output, blocks.first)) * layout_.outputs[output].entry_bytes();
    row.entries[output].resize(std::clamp<int64_t>(bytes, 0, std::ssize(row.entries[output])));
  }
  return absl::OkStatus();
}

void AudioStage::OverlapAdd(const RowBlocks& blocks, size_t output) const {
  Row& row = *blocks.row;
  const std::vector<std::byte> entries = std::move(row.entries[output]);
  const int64_t width = layout_.outputs[output].entry.element_count();
  const int64_t count = std::ssize(entries) / layout_.outputs[output].entry_bytes();
  const std::span<float> overlap = FloatPiece(overlap_piece(), row);
  std::vector<float> sums(count * settings_.hop + overlap.size());
  std::ranges::copy(overlap, sums.begin());
  for (int64_t frame = 0; frame < count; ++frame) {
    AddSamples({reinterpret_cast<const float*>(entries.data()) + frame * width,
                settings_.hop + overlap.size()},
               &sums[frame * settings_.hop]);
  }
  std::ranges::copy(std::span(sums).last(overlap.size()), overlap.begin());

  // The first blocks start before the signal, and the last ones end after it.
  const int64_t start = (EntriesAfter(output, blocks.first) + 1) * settings_.hop - settings_.size;
  const int64_t end = row.taken + std::ssize(row.samples);
  sums.resize(std::clamp<int64_t>(end - start, 0, count * settings_.hop));
  sums.erase(sums.begin(), sums.begin() + std::clamp<int64_t>(-start, 0, std::ssize(sums)));
  row.samples = std::move(sums);
}

absl::Status AudioStage::Synthesize(std::span<RowBlocks> rows, size_t output,
                                    Workspace& workspace) const {
  const ProfiledPart timed(workspace.profile, "AudioSynthesis");
  if (to_samples_) {
    std::vector<BlockTransform::Block> frames;
    frames.reserve(rows.size());
    for (const RowBlocks& blocks : rows) {
      if (!blocks.row->status.ok()) continue;
      std::vector<std::byte>& entries = blocks.row->entries[output];
      for (size_t at = 0; at < entries.size(); at += layout_.outputs[output].entry_bytes()) {
        auto* frame = reinterpret_cast<float*>(&entries[at]);
        frames.push_back({frame, frame});
      }
    }
    GRUVE_RETURN_IF_ERROR(to_samples_->Run(frames, workspace));
  }
  for (const RowBlocks& blocks : rows) {
    if (blocks.row->status.ok()) OverlapAdd(blocks, output);
  }
  return absl::OkStatus();
}

void AudioStage::Advance(std::span<Row> rows, Workspace& workspace) const {
  std::vector<RowBlocks> all(rows.size());
  for (size_t index = 0; index < rows.size(); ++index) all[index].row = &rows[index];
  absl::Status status = ComputeFeatures(all, workspace);
  if (status.ok()) RunModel(all, workspace);
  for (const RowBlocks& blocks : all) {
    Row& row = *blocks.row;
    row.status.Update(status);
    if (row.status.ok() && row.finishes) row.status = DropEntriesPastEnd(blocks);
  }
  if (layout_.audio_output) status = Synthesize(all, *layout_.audio_output, workspace);
  for (Row& row : rows) row.status.Update(status);
}

}  // namespace gruve
