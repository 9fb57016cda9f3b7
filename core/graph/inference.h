// A request for a whole sequence, and the batching of such requests.

#ifndef GRUVE_GRAPH_INFERENCE_H_
#define GRUVE_GRAPH_INFERENCE_H_

#include <memory>
#include <span>
#include <vector>

#include "gruve/graph/plan.h"
#include "gruve/graph/stream/frame_runner.h"
#include "gruve/graph/stream/graph_streamer.h"

namespace gruve {

// One validated request, ready to run alone or in a batch. It must not outlive its model or the
// memory of its inputs. Only one thread may use it at a time.
class Inference {
 public:
  // Makes a request that runs `plan` once. `inputs` are packed and in the model's order.
  static Inference Whole(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs,
                         int64_t frames);
  // Makes a request that runs `plan` for each of `count` parts of `inputs`. The outputs are stacked
  // along a new first axis. Without `adds_axis`, they are joined along a first axis of size 1 where
  // they have one.
  static Inference BatchOfWhole(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs,
                                int64_t frames, int64_t count, bool adds_axis);
  // Makes a request that runs as a stream would, starting from any state among `inputs`. The model
  // must have a step graph.
  static absl::StatusOr<Inference> InSteps(const GraphStreamer& streamer,
                                           const StreamAnalysis& analysis,
                                           std::vector<Tensor> inputs);

  // Makes a request that runs as one step of a new session, which it finishes. Each of the model's
  // `output_count` outputs must have a time axis.
  static absl::StatusOr<Inference> InOneStep(const Streamer& streamer,
                                             std::span<const NamedTensor> inputs, int output_count);

  // Makes a long request run in steps, which keeps its values in cache and lets it stop early.
  void PreferStepsIfLong(const GraphStreamer& streamer, const StreamAnalysis& analysis);

  // Outputs are numbered as in Model::outputs_and_final_states().
  DataType OutputType(int output) const;
  Shape OutputShape(int output) const;
  // Sets the packed tensor that an output is written to. An output that has none is dropped.
  void SetDestination(int output, Tensor tensor);

  // Makes the request stop early and fail if `requester`, which is not owned, goes away.
  void set_requester(const Requester* requester) { tensors_.requester = requester; }
  absl::Status CheckWanted() const { return tensors_.CheckWanted(); }

  // Returns the length of the longest time axis among the inputs, or 0 if they have none.
  int64_t frames() const { return tensors_.frames; }
  // Returns an estimate of the cost in multiply-adds.
  double work() const;
  // Returns the working memory of a whole run. A run in steps needs little, and gives 0.
  int64_t working_bytes() const { return runner_ ? 0 : plan_->row_bytes(); }
  // Requests can share a batch if their keys are equal.
  const void* batch_key() const;

  // Runs the requests, in batches of equal key, and sets the status of each.
  static void RunAll(std::span<Inference* const> inferences, Workspace& workspace);
  // Returns the first outputs, one for each of `ports`.
  absl::StatusOr<NamedTensors> RunAlone(std::span<const Port> ports, Workspace& workspace);

  absl::Status status;

 private:
  absl::Status StartSteps(PreparedSteps steps, std::span<const NamedTensor> state);

  static void RunWhole(std::span<Inference* const> batch, Workspace& workspace);
  static void RunInSteps(std::span<Inference* const> batch, Workspace& workspace);

  // The request runs in steps if `runner_` is set. If `plan_` is set too, it can still run whole.
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<const StepRunner> runner_;
  // For a request that runs only in steps, the length of each output that the last step completes.
  std::vector<int64_t> finished_frames_;
  std::vector<Tensor> whole_inputs_;
  // As in BatchOfWhole.
  int64_t count_ = 1;
  bool adds_axis_ = false;
  // The number of outputs before the final states. Asking for a final state forces a whole run.
  int own_outputs_ = 0;
  StepTensors tensors_;
  Tensor state_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_INFERENCE_H_
