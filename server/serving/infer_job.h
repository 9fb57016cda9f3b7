// Infer, for every protocol: runs a whole sequence through a model, without a session.

#ifndef GRUVE_SERVING_INFER_JOB_H_
#define GRUVE_SERVING_INFER_JOB_H_

#include <functional>
#include <memory>

#include "gruve/graph/inference.h"
#include "gruve/scheduler/scheduler.h"
#include "gruve/session/served_model.h"

namespace gruve {

// One request. A protocol's handler derives from it, and calls Start. The inputs are copied from
// the request into the plan's arena, and the outputs from there into the response.
class InferJob {
 public:
  // `requester` must stay valid until Finish.
  InferJob(std::shared_ptr<const ServedModel> served, const Requester& requester, Owner owner)
      : served_(std::move(served)), requester_(requester), owner_(owner) {}
  virtual ~InferJob() = default;

  static void Start(const std::shared_ptr<InferJob>& job, Worker& worker);

 protected:
  // Checks the request, and returns its inputs, which may point into it.
  virtual absl::StatusOr<NamedTensors> ReadInputs() = 0;
  // Returns the outputs that can be asked for: the model's own, and perhaps its final states.
  virtual std::span<const Port> Outputs() const { return served_->model->outputs(); }
  // Returns memory for the output of that index, or an undefined tensor to drop the output.
  virtual absl::StatusOr<Tensor> AllocateOutput(int index, DataType type, const Shape& shape) = 0;
  // Called once, on any thread.
  virtual void Finish(const absl::Status& status) = 0;

  const std::shared_ptr<const ServedModel> served_;

 private:
  static void Schedule(const std::shared_ptr<InferJob>& job, Worker& worker);
  absl::StatusOr<Inference> Prepare();
  void CountAndFinish(const absl::Status& status);

  const Requester& requester_;
  const Owner owner_;
  NamedTensors inputs_;
};

// Runs `inference` in a batch with others like it, and then calls `done` on the thread that ran it.
// Whatever the arguments point to must stay valid until then. See WorkInfo for `requester`.
void ScheduleInference(Inference inference, std::function<void(const absl::Status&)> done,
                       Worker& worker, const Requester* requester = nullptr,
                       ModelCounters* counters = nullptr, Owner owner = 0);

}  // namespace gruve

#endif  // GRUVE_SERVING_INFER_JOB_H_
