// Prepares the steps and the state of the sessions of a graph.

#ifndef GRUVE_GRAPH_STREAM_GRAPH_STREAMER_H_
#define GRUVE_GRAPH_STREAM_GRAPH_STREAMER_H_

#include <memory>
#include <span>
#include <vector>

#include "gruve/graph/lru_cache.h"
#include "gruve/graph/stream/step_graph.h"
#include "gruve/graph/stream/streamer.h"
#include "gruve/graph/stream/window_graphs.h"

namespace gruve {

// Makes and caches a StepRunner for each shape of frame.
class GraphStreamer final : public Streamer {
 public:
  // The arguments must outlive it, and `analysis` must have no obstacle.
  static absl::StatusOr<std::unique_ptr<const GraphStreamer>> Make(const Graph& graph,
                                                                   const StreamAnalysis& analysis,
                                                                   PackedWeights& weights);

  const StepRunner& default_runner() const override { return *default_runner_; }
  absl::StatusOr<StreamState> BuildState(std::span<const NamedTensor> given) const override;
  absl::StatusOr<PreparedSteps> Prepare(std::span<const NamedTensor> inputs, int64_t row_count,
                                        const StepOptions& options) const override;
  // Works like Prepare, on inputs that are in the model's order and have the axis of rows.
  absl::StatusOr<PreparedSteps> PrepareMatched(std::vector<Tensor> inputs,
                                               const StepOptions& options = {}) const;
  std::string RowKey(std::span<const NamedTensor> inputs,
                     const StepOptions& options) const override;

 private:
  // The memory that a runner is assumed to hold, apart from its initial state.
  static constexpr int64_t kBytesPerRunner = 1 << 20;

  GraphStreamer(const Graph& graph, const StreamAnalysis& analysis, PackedWeights& weights);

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

#endif  // GRUVE_GRAPH_STREAM_GRAPH_STREAMER_H_
