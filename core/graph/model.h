// The entry point of this library: it compiles a graph, and prepares requests for it.

#ifndef GRUVE_GRAPH_MODEL_H_
#define GRUVE_GRAPH_MODEL_H_

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "gruve/graph/graph.h"
#include "gruve/graph/hints.h"
#include "gruve/graph/inference.h"
#include "gruve/graph/lru_cache.h"
#include "gruve/graph/stream/graph_streamer.h"
#include "gruve/graph/summary.h"

namespace gruve {

// A graph that is ready to run. It owns its packed weights and cached plans, and holds no state of
// any request. Thread-safe.
class Model {
 public:
  static constexpr int kMaxPorts = 1024;

  static absl::StatusOr<std::shared_ptr<const Model>> Compile(Graph graph,
                                                              const EngineOptions& options = {},
                                                              const ModelHints& hints = {});

  // A model that is made of others, and has no nodes of its own. It runs a whole sequence as one
  // step that finishes.
  struct Composition {
    Graph ports;
    StreamAnalysis analysis;
    ModelSummary summary;
    EngineOptions options;
    std::optional<double> precision_error;
    std::unique_ptr<const Streamer> streamer;
  };
  static std::shared_ptr<const Model> Compose(Composition whole);

  std::span<const Port> inputs() const { return graph_.inputs; }
  // Output axes are those that planning finds or, if it cannot, those that the file declares.
  std::span<const Port> outputs() const { return std::span(graph_.outputs).first(output_count_); }
  // Returns the outputs, and then the recurrent layers' final states as [directions,batch,size].
  std::span<const Port> outputs_and_final_states() const { return graph_.outputs; }
  const ModelSummary& summary() const { return summary_; }
  const std::vector<std::string>& warnings() const { return graph_.warnings; }
  // The names of a frame's features, or empty if model.json gives none.
  const std::vector<std::string>& columns() const { return columns_; }
  const EngineOptions& options() const { return weights_.options(); }
  // Returns the largest difference from float32 on a random sample, relative to the output's
  // largest value, for the worst output or final state. It is empty in float32, or if no sample can
  // be made.
  std::optional<double> precision_error() const { return precision_error_; }

  const StreamAnalysis& analysis() const { return analysis_; }
  // Returns null if the model cannot stream. analysis().obstacle then says why.
  const Streamer* streamer() const { return composed_ ? composed_.get() : streamer_.get(); }

  // Fails if Infer cannot give the final states of the model's recurrent layers.
  absl::Status CheckHasFinalStates() const;

  absl::StatusOr<Inference> Prepare(std::span<const NamedTensor> inputs) const;
  absl::StatusOr<NamedTensors> Infer(std::span<const NamedTensor> inputs, Workspace& workspace,
                                     bool with_final_states = false) const;

  // Returns random values for the required inputs: floats in [0,1), and integers 0 or 1. A free
  // time axis has size `frames`, or that many hops of audio, and other free axes have size 1.
  absl::StatusOr<NamedTensors> RandomInputs(int64_t frames, uint64_t seed) const;

 private:
  static constexpr int64_t kPlanCacheBytes = 16 << 20;

  Model(Graph graph, const EngineOptions& options) : graph_(std::move(graph)), weights_(options) {}

  absl::Status Analyze(const ModelHints& hints);
  // These set `analysis_` and, if the model can have sessions of that kind, `streamer_`.
  absl::Status AnalyzeFrames(const ModelHints& hints);
  absl::Status AnalyzeCalls(const ModelHints& hints);
  // Tries the kinds of session that AnalyzeFrames does not. If none fits, only the obstacle
  // changes.
  void AnalyzeOtherKinds(const ModelHints& hints);
  void ApplyInitialState(const ModelHints& hints);
  // Copies the analysis of `exact`, which is the same graph in float32, and measures the error.
  absl::Status CopyAnalysisFrom(const Model& exact);
  // Returns nothing unless `inputs` hold several windows of a model that takes one.
  std::optional<absl::StatusOr<Inference>> PrepareBatchOfWindows(
      const std::vector<Tensor>& inputs) const;
  absl::StatusOr<std::shared_ptr<const Plan>> PlanFor(const std::vector<Tensor>& inputs) const;
  absl::StatusOr<std::shared_ptr<const Plan>> MakePlanFor(const std::vector<Tensor>& inputs,
                                                          const InputShapes& shapes) const;

  Graph graph_;
  int output_count_ = 0;
  std::vector<bool> decides_shape_;
  mutable PackedWeights weights_;
  ModelSummary summary_;
  std::vector<std::string> columns_;
  StreamAnalysis analysis_;
  std::optional<double> precision_error_;
  std::unique_ptr<const GraphStreamer> streamer_;
  std::unique_ptr<const Streamer> composed_;
  mutable LruCache<Plan> plans_{kPlanCacheBytes};
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_MODEL_H_
