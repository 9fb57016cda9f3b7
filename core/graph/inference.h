#ifndef GRUVE_GRAPH_INFERENCE_H_
#define GRUVE_GRAPH_INFERENCE_H_

#include <memory>
#include <span>
#include <vector>

#include "gruve/graph/plan.h"
#include "gruve/graph/stream/streamer.h"

namespace gruve {

// One checked request for a whole sequence, ready to run alone or in a batch. It must not outlive
// its model, or the memory of its inputs.
class Inference {
 public:
  // `inputs` are packed and in the model's order.
  static Inference Whole(std::shared_ptr<const Plan> plan, std::vector<Tensor> inputs,
                         int64_t frames);
  // The same through the model's streaming side, from the state inputs that are given.
  static absl::StatusOr<Inference> InSteps(const Streamer& streamer, const StreamAnalysis& timing,
                                           std::vector<Tensor> inputs);

  // Has a whole request run in steps after all, if it is long. That keeps its values in cache, and
  // lets it stop early.
  void PreferStepsIfLong(const Streamer& streamer, const StreamAnalysis& timing);

  // Outputs are the model's own, and then the final state of each GRU.
  DataType OutputType(int output) const;
  Shape OutputShape(int output) const;
  // Where to write an output: a packed tensor of that type and shape. The others are dropped.
  void SetDestination(int output, Tensor tensor);

  // It then stops early, and fails, if `requester` goes away. That is not owned.
  void set_requester(const Requester* requester) { tensors_.requester = requester; }
  absl::Status CheckWanted() const { return tensors_.CheckWanted(); }

  // The longest time axis among its inputs, or 0 if they have none.
  int64_t frames() const { return tensors_.frames; }
  // About how many multiply-adds it takes.
  double work() const;
  // Equal for those that can share a batch.
  const void* batch_key() const;

  // Runs each, those of one model and shape as one batch, and sets its status.
  static void RunAll(std::span<Inference* const> inferences, Workspace& workspace);
  // Returns the first outputs, one for each of `ports`.
  absl::StatusOr<NamedTensors> RunAlone(std::span<const Port> ports, Workspace& workspace);

  absl::Status status;

 private:
  static void RunWhole(std::span<Inference* const> batch, Workspace& workspace);
  static void RunInSteps(std::span<Inference* const> batch, Workspace& workspace);

  // It runs in steps if it has a layout. With a plan too, it can go back to running whole.
  std::shared_ptr<const Plan> plan_;
  std::shared_ptr<const StepRunner> layout_;
  std::vector<Tensor> whole_inputs_;
  // Steps lack the final states, which come after this many outputs.
  int own_outputs_ = 0;
  StepTensors tensors_;
  Tensor state_;
  Tensor next_state_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_INFERENCE_H_
