// The interface through which every kind of session runs batches of steps.

#ifndef GRUVE_GRAPH_STREAM_STEP_RUNNER_H_
#define GRUVE_GRAPH_STREAM_STEP_RUNNER_H_

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gruve/graph/plan.h"
#include "gruve/graph/stream/frame_schedule.h"
#include "gruve/graph/stream/state_format.h"

namespace gruve {

// The tensors of steps that have the same number of frames. Each is packed, with an outermost axis
// of rows, and they are indexed as the model's inputs and outputs are. The entries for state and
// for unwanted outputs are undefined.
struct StepTensors {
  int64_t frames = 0;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // For each output of a runner whose counts vary, an int64 for each row. It receives the number of
  // the row's frames, which come first. For an output without a time axis, that is 1 or 0.
  std::vector<Tensor> output_frames;
  // Whether the sequence ends after these frames. The step then gives all the output frames that
  // are left, and returns the state to its initial value. Without frames, it needs no inputs.
  bool finishes = false;
  // If it is set, the steps fail once the requester has gone. It is not owned.
  const Requester* requester = nullptr;

  // Returns how far the step advances a session's position. If that is 0, it does nothing.
  int64_t positions() const { return frames + (finishes ? 1 : 0); }

  absl::Status CheckWanted() const {
    return requester != nullptr ? requester->CheckWanted() : absl::OkStatus();
  }
};

// One step of one stream. It owns nothing that it points to.
struct StepRow {
  const StepTensors* tensors = nullptr;
  int64_t row = 0;
  const std::byte* state = nullptr;
  // Receives the state after the step, or garbage on failure. It is either `state` itself, or apart
  // from it.
  std::byte* next_state = nullptr;
  absl::Status status;
  int64_t frames_done = 0;

  absl::Status CheckWanted() const { return tensors->CheckWanted(); }
};

// Runs the steps of all streams whose frames have one shape. Thread-safe. It must not outlive the
// Streamer that made it.
class StepRunner {
 public:
  // What a step gives for one output of the model.
  struct Output {
    DataType type = DataType::kFloat32;
    // The axis that counts frames or windows, or kNoTimeAxis.
    int axis = kNoTimeAxis;
    FrameSchedule schedule;
  };

  virtual ~StepRunner() = default;

  const std::shared_ptr<const StateFormat>& state_format() const { return state_format_; }
  const BlockSize& block_size() const { return block_size_; }
  const Output& output(int index) const { return outputs_[index]; }
  // Whether the number of a step's output frames depends on more than the number of its input
  // frames. Steps then need StepTensors::output_frames.
  bool counts_vary() const { return counts_vary_; }
  // Returns an estimate of the multiply-adds for one frame of one row.
  double frame_work() const { return frame_work_; }

  // Returns the shape of one row of an output, with room for the most frames that `step` can give.
  // Returns nothing if such a step never gives that output.
  virtual std::optional<Shape> OutputShape(int output, const StepTensors& step) const = 0;

  // Returns how many frames an output that has a time axis gives for a whole sequence. Fails if the
  // model takes no sequence of that length.
  virtual absl::StatusOr<int64_t> FramesOfSequence(int output, int64_t frames) const {
    return outputs_[output].schedule.FramesAfter(block_size_.BlocksIn(frames));
  }

  // Sets `step.outputs[output]`, and its counts if they vary, to new tensors.
  absl::Status AllocateRows(int output, int64_t rows, StepTensors& step) const;

  // Advances all the rows together, whatever their lengths. Their outputs must be zero at first.
  virtual void Advance(std::span<StepRow* const> rows, Workspace& workspace) const = 0;

 protected:
  // This is 700 years of audio at 48 kHz.
  static constexpr int64_t kMaxStreamFrames = int64_t{1} << 50;

  // Reads the piece that counts a sequence's input frames. Users can set it, so it may be invalid.
  static absl::StatusOr<int64_t> ReadFrameCount(const std::byte* piece,
                                                int64_t most = kMaxStreamFrames);
  // Gives the next state the values of the present one.
  void CopyState(const StepRow& row) const;
  static void SetOutputFrames(const StepRow& row, int output, int64_t frames);

  std::shared_ptr<const StateFormat> state_format_;
  BlockSize block_size_;
  std::vector<Output> outputs_;
  bool counts_vary_ = false;
  double frame_work_ = 0;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STEP_RUNNER_H_
