// Runs the steps of sessions of windows.

#ifndef GRUVE_GRAPH_STREAM_WINDOW_RUNNER_H_
#define GRUVE_GRAPH_STREAM_WINDOW_RUNNER_H_

#include <memory>
#include <vector>

#include "gruve/graph/stream/frame_copy.h"
#include "gruve/graph/stream/step_runner.h"
#include "gruve/graph/stream/window_graphs.h"

namespace gruve {

// Each new frame is a row of one plan, and each complete window a row of another. So the windows of
// all sessions share batches, and so do those of one long step. A session holds the features of the
// frames that a later window needs, and the number of its frames.
class WindowRunner final : public StepRunner {
 public:
  // `shapes` are those of one frame. The other arguments must outlive the result.
  static absl::StatusOr<std::shared_ptr<const WindowRunner>> Make(const WindowGraphs& graphs,
                                                                  const StreamAnalysis& analysis,
                                                                  const InputShapes& shapes,
                                                                  PackedWeights& weights);

  std::optional<Shape> OutputShape(int output, const StepTensors& step) const override;
  void Advance(std::span<StepRow* const> rows, Workspace& workspace) const override;

 private:
  // One row's progress through its step. Frames are numbered from the start of the stream.
  struct Progress {
    StepRow* step = nullptr;
    int64_t first_of_step = 0;
    // The frames of this round, and their features, one feature after another.
    int64_t first = 0;
    int64_t count = 0;
    std::byte* features = nullptr;
  };
  // A frame, or the window that ends with it.
  struct Item {
    const Progress* progress = nullptr;
    int64_t frame = 0;
    absl::Status status;

    absl::Status CheckWanted() const { return progress->step->CheckWanted(); }
  };

  WindowRunner(const StreamAnalysis& analysis)
      : time_axes_(analysis.input_axes), window_(analysis.windows->frames) {}

  int64_t WindowsIn(int64_t frames) const {
    return outputs_[0].schedule.FramesAfter(block_size_.BlocksIn(frames));
  }
  FrameSpan KeptFeatures(const Progress& progress, size_t feature) const;
  FrameSpan NewFeatures(const Progress& progress, size_t feature) const;
  void WriteInput(const Item& item, size_t input, std::byte* to) const;
  void RunFrames(std::span<Item> frames, Workspace& workspace) const;
  void RunWindows(std::span<Item> windows, Workspace& workspace) const;
  void RunRound(std::span<Progress> rows, Workspace& workspace) const;

  const std::vector<int>& time_axes_;
  const int64_t window_;
  std::shared_ptr<const Plan> frame_plan_;
  std::shared_ptr<const Plan> window_plan_;
  std::vector<FrameLayout> input_layouts_;
  std::vector<FrameLayout> feature_layouts_;
  // For each feature, the bytes of one frame of those before it. The last entry is the total.
  std::vector<int64_t> feature_offsets_ = {0};
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_WINDOW_RUNNER_H_
