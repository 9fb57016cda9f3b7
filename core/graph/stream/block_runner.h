// Runs the steps of a model that has a block graph.

#ifndef GRUVE_GRAPH_STREAM_BLOCK_RUNNER_H_
#define GRUVE_GRAPH_STREAM_BLOCK_RUNNER_H_

#include <map>
#include <memory>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/graph/stream/block_graph.h"
#include "gruve/graph/stream/frame_runner.h"

namespace gruve {

// Cuts each stream's frames into whole blocks, has a FrameRunner compute those, and keeps the real
// output frames. After the block graph's own state, a session holds the number and the shapes of
// its input frames, the frames of its incomplete block, and the last value of each input without
// time.
class BlockRunner final : public StepRunner {
 public:
  static absl::StatusOr<std::shared_ptr<const BlockRunner>> Make(const WholeModel& model,
                                                                 BlockSize size);

  std::optional<Shape> OutputShape(int output, const StepTensors& step) const override;
  absl::StatusOr<int64_t> FramesOfSequence(int output, int64_t frames) const override;
  void Advance(std::span<StepRow* const> rows, Workspace& workspace) const override;

 private:
  struct Input {
    int index = 0;
    FrameLayout layout;
    bool has_time = false;
    // The piece of state that keeps it between steps. Blocks of one frame need none.
    std::optional<size_t> piece;
  };
  // One row's step, in whole blocks.
  struct BlockStep {
    StepRow* step = nullptr;
    int64_t first_block = 0;
    int64_t end_block = 0;
    // The length of each of BlockGraph::sequences.
    std::vector<int64_t> lengths;
    // Whether the stream finishes with an empty sequence that an output needs.
    bool is_too_short = false;
    StepTensors tensors;
    StepRow row;
  };

  BlockRunner(WholeModel model, BlockGraph block)
      : model_(std::move(model)), block_(std::move(block)) {}

  absl::Status MakeFrameRunner();
  absl::Status DescribeOutputs();
  absl::StatusOr<std::vector<int64_t>> Tails(int64_t extra_frames) const;
  bool IsRegular(int64_t frames) const;

  absl::Status Begin(StepRow& step, BlockStep& blocks) const;
  absl::Status ExtendToFinish(int64_t frames, BlockStep& blocks) const;
  absl::Status GatherInput(const Input& input, int64_t frames_before, BlockStep& blocks) const;
  void TakeOutput(int index, const BlockStep& blocks) const;

  const WholeModel model_;
  BlockGraph block_;
  std::shared_ptr<const FrameRunner> blocks_;
  size_t count_piece_ = 0;
  std::vector<Input> inputs_;
  std::vector<FrameLayout> output_layouts_;
  // For each output, the most frames that finishing adds.
  std::vector<int64_t> last_frames_;
  int64_t blocks_of_short_stream_ = 0;
  // The most input frames for which no sequence's length overflows.
  int64_t max_frames_ = 0;

  mutable Mutex mutex_;
  // The results of SequenceTails, by the frames in the last block.
  mutable std::map<int64_t, absl::StatusOr<std::vector<int64_t>>> tails_ ABSL_GUARDED_BY(mutex_);
  // The results of IsRegularAt, by the length of the stream.
  mutable std::map<int64_t, bool> is_regular_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_BLOCK_RUNNER_H_
