// Prepares the steps and the state of a model's sessions.

#ifndef GRUVE_GRAPH_STREAM_STREAMER_H_
#define GRUVE_GRAPH_STREAM_STREAMER_H_

#include <memory>
#include <span>
#include <vector>

#include "gruve/graph/lru_cache.h"
#include "gruve/graph/stream/step_graph.h"
#include "gruve/graph/stream/step_runner.h"
#include "gruve/graph/stream/window_graphs.h"

namespace gruve {

struct StreamState {
  std::shared_ptr<const StateFormat> format;
  Tensor bytes;
};

// Validated steps. They are ready to run once `tensors.outputs` has been set.
struct PreparedSteps {
  std::shared_ptr<const StepRunner> runner;
  StepTensors tensors;
};

// What Streamer::Prepare needs to know besides the inputs.
struct StepOptions {
  bool finishes = false;
  // The row to choose the runner for, and the format of its session's state. See Streamer::RowKey.
  int64_t row = 0;
  const StateFormat* format = nullptr;
};

// Makes and caches a StepRunner for each shape of frame. It holds no stream's state. Thread-safe.
class Streamer {
 public:
  // The arguments must outlive it, and `analysis` must have no obstacle.
  static absl::StatusOr<std::unique_ptr<const Streamer>> Make(const Graph& graph,
                                                              const StreamAnalysis& analysis,
                                                              PackedWeights& weights);

  // Returns the format for a stream whose free axes all have size 1.
  const std::shared_ptr<const StateFormat>& default_format() const {
    return default_runner_->state_format();
  }
  const StepRunner& default_runner() const { return *default_runner_; }

  // Returns a state with the pieces that are given, and the initial values of the others.
  absl::StatusOr<StreamState> BuildState(std::span<const NamedTensor> given) const;

  // `inputs` are the model's, other than state, each with an outermost axis of `row_count`.
  absl::StatusOr<PreparedSteps> Prepare(std::span<const NamedTensor> inputs, int64_t row_count,
                                        const StepOptions& options = {}) const;
  // Works like Prepare, on inputs that are in the model's order and have the axis of rows.
  absl::StatusOr<PreparedSteps> PrepareMatched(std::vector<Tensor> inputs,
                                               const StepOptions& options = {}) const;
  // Rows of one step that have the same key get the same runner. Keys differ only if the values of
  // an input decide a shape, or if a finish has no inputs to show the shape of a frame.
  std::string RowKey(std::span<const NamedTensor> inputs, const StepOptions& options) const;

 private:
  // The memory that a runner is assumed to hold, apart from its initial state.
  static constexpr int64_t kBytesPerRunner = 1 << 20;

  Streamer(const Graph& graph, const StreamAnalysis& analysis, PackedWeights& weights);

  // `inputs` are those of one frame, with the state left out.
  absl::StatusOr<std::shared_ptr<const StepRunner>> RunnerFor(
      const std::vector<PlanInput>& inputs) const;
  absl::StatusOr<std::shared_ptr<const StepRunner>> RunnerForFreeSize(int64_t size) const;
  absl::StatusOr<std::shared_ptr<const StepRunner>> MakeRunner(const std::vector<PlanInput>& inputs,
                                                               const InputShapes& shapes) const;
  absl::StatusOr<std::shared_ptr<const StepRunner>> MakeFrameRunner(
      const std::vector<PlanInput>& inputs, const InputShapes& shapes) const;
  // Returns the first value of each implicit state. It also proves that these shapes stream.
  absl::StatusOr<std::vector<Tensor>> InitialImplicitStates(const InputShapes& shapes) const;

  const Graph& graph_;
  const StreamAnalysis& analysis_;
  PackedWeights& weights_;
  // Each is set only for the sessions that use it.
  std::shared_ptr<const StepGraph> step_;
  std::optional<WindowGraphs> window_graphs_;
  std::shared_ptr<const StepRunner> default_runner_;
  mutable LruCache<StepRunner> runners_{32 * kBytesPerRunner};
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STREAMER_H_
