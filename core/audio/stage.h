// One model of an audio pipeline, with the framing and the transforms around it.

#ifndef GRUVE_AUDIO_STAGE_H_
#define GRUVE_AUDIO_STAGE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gruve/audio/block_layout.h"
#include "gruve/audio/transforms.h"

namespace gruve {

// It works at the model's own sample rate, and holds no stream's state. Thread-safe.
class AudioStage {
 public:
  // One stream's share of a call to Advance.
  struct Row {
    // The stage's part of the session's state, before and after. They may be the same memory.
    const std::byte* state = nullptr;
    std::byte* next_state = nullptr;
    // The samples that the stage has taken before these.
    int64_t taken = 0;
    // If the stage gives audio, Advance replaces these with that.
    std::vector<float> samples;
    // A value for each of BlockLayout::other_inputs, or none to keep the last ones.
    std::vector<const std::byte*> other_inputs;
    bool finishes = false;
    // Advance sets these to the new entries of each of BlockLayout::outputs, apart from the audio.
    std::vector<std::vector<std::byte>> entries;
    absl::Status status;
  };

  // `prefix` goes before the names of its inputs, outputs and state.
  static absl::StatusOr<AudioStage> Make(std::shared_ptr<const Model> model, AudioSettings settings,
                                         std::string prefix);

  const Model& model() const { return *model_; }
  const AudioSettings& settings() const { return settings_; }
  const BlockLayout& layout() const { return layout_; }
  const std::string& prefix() const { return prefix_; }
  // Its first pieces are the model's own.
  const StateFormat& state_format() const { return state_format_; }
  // The multiply-adds for one sample.
  double work() const;

  // The time from one entry of an output to the next.
  double HopSeconds(size_t output) const;
  // The time from the start of the signal to the output's first entry or, for audio, the longest
  // that a sample waits.
  double DelaySeconds(size_t output) const;
  // Returns how many entries an output has for a whole signal of `samples`.
  absl::StatusOr<int64_t> EntriesOfSignal(size_t output, int64_t samples) const;

  void Advance(std::span<Row> rows, Workspace& workspace) const;

 private:
  // A row's blocks in one call to Advance.
  struct RowBlocks {
    Row* row = nullptr;
    int64_t first = 0;
    int64_t count = 0;
    int64_t done = 0;
    // The row's history and samples, and then the features of its blocks.
    std::vector<float> signal;
    std::vector<float> features;
  };

  AudioStage() = default;

  absl::Status MakeStateFormat();
  std::span<float> FloatPiece(size_t piece, const Row& row) const;
  size_t history_piece() const { return layout_.runner->state_format()->pieces().size(); }
  size_t overlap_piece() const { return history_piece() + 1; }
  int64_t OtherInputOffset(size_t input) const;

  int64_t EntriesAfter(size_t output, int64_t blocks) const;
  absl::StatusOr<int64_t> BlocksOfSignal(int64_t samples) const;

  absl::Status CutBlocks(RowBlocks& blocks) const;
  absl::Status ComputeFeatures(std::span<RowBlocks> rows, Workspace& workspace) const;
  void RunModel(std::span<RowBlocks> rows, Workspace& workspace) const;
  // Runs `count` blocks of each row or, if that is 0, finishes the model's sequences.
  absl::Status StepModel(std::span<RowBlocks* const> rows, int64_t count,
                         Workspace& workspace) const;
  absl::Status GatherInputs(std::span<RowBlocks* const> rows, int64_t count,
                            StepTensors& tensors) const;
  void TakeEntries(const StepRow& step, int64_t count, Row& row) const;
  absl::Status DropEntriesPastEnd(const RowBlocks& blocks) const;
  absl::Status Synthesize(std::span<RowBlocks> rows, size_t output, Workspace& workspace) const;
  void OverlapAdd(const RowBlocks& blocks, size_t output) const;

  std::shared_ptr<const Model> model_;
  AudioSettings settings_;
  std::string prefix_;
  BlockLayout layout_;
  StateFormat state_format_;
  // Each is empty if it would only copy.
  std::optional<BlockTransform> to_features_;
  std::optional<BlockTransform> to_samples_;
};

}  // namespace gruve

#endif  // GRUVE_AUDIO_STAGE_H_
