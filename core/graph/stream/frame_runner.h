// Runs a step graph, in which each input frame yields its output frames at once.

#ifndef GRUVE_GRAPH_STREAM_FRAME_RUNNER_H_
#define GRUVE_GRAPH_STREAM_FRAME_RUNNER_H_

#include <array>
#include <memory>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/graph/stream/frame_copy.h"
#include "gruve/graph/stream/step_graph.h"
#include "gruve/graph/stream/step_runner.h"

namespace gruve {

// Each pass runs a plan for a power of two frames, so that a few plans serve every length and time
// is never padded.
class FrameRunner final : public StepRunner {
 public:
  // `inputs` are those of one frame, for every input of the step graph. A frame may have several
  // entries along its time axis. The first pieces of `format` are the step graph's state.
  static absl::StatusOr<std::shared_ptr<const FrameRunner>> Make(
      std::shared_ptr<const StepGraph> step, std::vector<PlanInput> inputs, StateFormat format,
      PackedWeights& weights);

  std::optional<Shape> OutputShape(int output, const StepTensors& step) const override;
  void Advance(std::span<StepRow* const> rows, Workspace& workspace) const override;

  // Returns the shape of one row of an output, for a step of `frames` frames.
  Shape ShapeFor(int output, int64_t frames) const;
  // Estimates the multiply-adds of a long sequence. Returns infinity if planning fails.
  double WorkInFullPasses(int64_t frames) const;

 private:
  static constexpr int kPlanCount = 7;
  static constexpr int kFullPassFrames = 1 << (kPlanCount - 1);

  // Copies between a step's tensor and a pass's. Without a time axis, each has the one frame 0.
  struct PortLayout {
    FrameLayout layout;
    bool has_time = false;

    FrameSpan InStep(const Tensor& tensor, const StepRow& step) const {
      return layout.Row(tensor, step.row, 0, has_time ? step.tensors->frames : 1);
    }
    FrameSpan InPass(std::byte* data, const StepRow& step, int64_t frames) const {
      return has_time ? FrameSpan{data, step.frames_done, frames} : FrameSpan{data, 0, 1};
    }
  };

  FrameRunner(std::shared_ptr<const StepGraph> step, PackedWeights& weights)
      : step_(std::move(step)), weights_(weights) {}

  absl::StatusOr<std::shared_ptr<const Plan>> MakePassPlan(int64_t frames) const;
  absl::StatusOr<const Plan*> PlanFor(int64_t frames) const;
  void RunPasses(std::vector<StepRow*> active, Workspace& workspace) const;
  void WriteRow(const Plan& plan, int64_t frames, const StepRow& step, const Rows& rows,
                int64_t row) const;
  void ReadRow(const Plan& plan, int64_t frames, StepRow& step, const Rows& rows,
               int64_t row) const;

  const std::shared_ptr<const StepGraph> step_;
  PackedWeights& weights_;
  std::vector<PlanInput> inputs_;
  std::shared_ptr<const Plan> frame_plan_;
  std::vector<PortLayout> input_layouts_;
  std::vector<PortLayout> output_layouts_;

  mutable Mutex mutex_;
  // Entry i runs 2^i frames, and is made when it is first needed. `frame_plan_` serves for entry 0.
  mutable std::array<std::shared_ptr<const Plan>, kPlanCount> plans_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_FRAME_RUNNER_H_
