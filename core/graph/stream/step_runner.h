// Runs batches of steps.

#ifndef GRUVE_GRAPH_STREAM_STEP_RUNNER_H_
#define GRUVE_GRAPH_STREAM_STEP_RUNNER_H_

#include <array>
#include <memory>
#include <span>
#include <vector>

#include "gruve/base/mutex.h"
#include "gruve/graph/plan.h"
#include "gruve/graph/stream/state_format.h"
#include "gruve/graph/stream/step_graph.h"

namespace gruve {

// The tensors of steps that have the same number of frames. Each is packed, with an outermost axis
// of rows, and they are indexed as the model's inputs and outputs are. The entries for state and
// for unwanted outputs are undefined.
struct StepTensors {
  int64_t frames = 0;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // If it is set, the steps fail once the requester has gone. It is not owned.
  const Requester* requester = nullptr;

  absl::Status CheckWanted() const {
    return requester != nullptr ? requester->CheckWanted() : absl::OkStatus();
  }
};

// One step of one stream. It owns nothing that it points to.
struct StepRow {
  const StepTensors* tensors = nullptr;
  int64_t row = 0;
  const std::byte* state = nullptr;
  // Receives the state after the step, or garbage on failure. It must not overlap `state`.
  std::byte* next_state = nullptr;
  absl::Status status;
  int64_t frames_done = 0;

  absl::Status CheckWanted() const { return tensors->CheckWanted(); }
};

// Runs the steps of all streams whose frames have one shape. Thread-safe. It must not outlive the
// Streamer that made it.
class StepRunner {
 public:
  // `shapes` are those of one frame, for every input of the step graph.
  static absl::StatusOr<std::shared_ptr<const StepRunner>> Make(const StepGraph& step,
                                                                const StreamAnalysis& analysis,
                                                                InputShapes shapes,
                                                                StateFormat state_format,
                                                                PackedWeights& weights);

  const std::shared_ptr<const StateFormat>& state_format() const { return state_format_; }
  // Returns an estimate of the multiply-adds for one frame of one row.
  double frame_work() const { return frame_plan_->work(); }
  // Estimates the multiply-adds of a long sequence. Returns infinity if planning fails.
  double WorkInFullPasses(int64_t frames) const;
  DataType OutputType(int output) const { return frame_plan_->outputs()[output].type; }
  // Returns the shape for one row.
  Shape OutputShape(int output, int64_t frames) const;

  // Advances all the rows together, whatever their lengths. Each pass runs a plan for a power of
  // two frames, so that a few plans serve every length and time is never padded.
  void Advance(std::span<StepRow* const> rows, Workspace& workspace) const;

 private:
  static constexpr int kPlanCount = 7;
  static constexpr int kFullPassFrames = 1 << (kPlanCount - 1);

  // Describes one row of a tensor as `blocks` runs of frames, or as one run if it has no time axis.
  struct FrameLayout {
    int64_t blocks = 1;
    int64_t frame_bytes = 0;
    bool has_time = false;

    // In bytes: the size of a run in the step's tensor, its size in the pass's tensor, and the
    // offset in the step's tensor at which the pass starts.
    struct Range {
      int64_t whole;
      int64_t part;
      int64_t start;
    };
    Range RangeFor(const StepRow& step, int64_t frames) const {
      if (!has_time) return {frame_bytes, frame_bytes, step.row * frame_bytes};
      const int64_t whole = frame_bytes * step.tensors->frames;
      return {whole, frame_bytes * frames,
              step.row * blocks * whole + step.frames_done * frame_bytes};
    }
  };

  StepRunner(const StepGraph& step, const StreamAnalysis& analysis, PackedWeights& weights)
      : step_(step), analysis_(analysis), weights_(weights) {}

  int OutputAxis(int output) const;
  absl::StatusOr<std::shared_ptr<const Plan>> MakePassPlan(int64_t frames) const;
  absl::StatusOr<const Plan*> PlanFor(int64_t frames) const;
  void WriteRow(const Plan& plan, int64_t frames, const StepRow& step, const Rows& rows,
                int64_t row) const;
  void ReadRow(const Plan& plan, int64_t frames, StepRow& step, const Rows& rows,
               int64_t row) const;

  const StepGraph& step_;
  const StreamAnalysis& analysis_;
  PackedWeights& weights_;
  InputShapes shapes_;
  std::shared_ptr<const StateFormat> state_format_;
  std::shared_ptr<const Plan> frame_plan_;
  std::vector<FrameLayout> input_layouts_;
  std::vector<FrameLayout> output_layouts_;

  mutable Mutex mutex_;
  // Entry i runs 2^i frames, and is made when it is first needed. `frame_plan_` serves for entry 0.
  mutable std::array<std::shared_ptr<const Plan>, kPlanCount> plans_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STEP_RUNNER_H_
