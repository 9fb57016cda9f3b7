#include "gruve/session/infer_work.h"

#include <algorithm>

namespace gruve {
namespace {

// In multiply-adds: about half a millisecond.
constexpr double kLongInference = 2e7;

class InferWork final : public Work {
 public:
  InferWork(Inference inference, std::function<void(const absl::Status&)> done, int64_t weight,
            const Demand& demand)
      : Work(inference.batch_key(), weight, demand),
        done_(std::move(done)),
        inference_(std::move(inference)) {}

  void RunBatch(const Batch& batch, Worker& worker) override {
    std::vector<Inference*> inferences;
    for (const auto& work : batch) inferences.push_back(&static_cast<InferWork&>(*work).inference_);
    Inference::RunAll(inferences, worker.workspace());
    worker.CountBatch(batch, worker.sessions().Now());
    for (const auto& work : batch) {
      const auto& each = static_cast<InferWork&>(*work);
      each.done_(each.inference_.status);
    }
  }

  void Refuse(const absl::Status& why, Worker& /*worker*/) override { done_(why); }

 private:
  // It may hold the model, so it is destroyed last.
  const std::function<void(const absl::Status&)> done_;
  Inference inference_;
};

}  // namespace

void ScheduleInference(Inference inference, std::function<void(const absl::Status&)> done,
                       Worker& worker, const Requester* requester, ModelCounters* counters) {
  // A heavy request counts as several rows, so that a batch of them holds up no stream for long.
  constexpr double kWorkOfARow = kLongInference / 32;
  const double work = inference.work();
  const auto weight = static_cast<int64_t>(std::clamp(work / kWorkOfARow, 1.0, 32.0));
  const Demand demand = {.requester = requester,
                         .counters = counters,
                         .frames = inference.frames(),
                         .multiply_adds = work};
  inference.set_requester(requester);
  worker.Schedule(
      std::make_unique<InferWork>(std::move(inference), std::move(done), weight, demand),
      work > kLongInference);
}

}  // namespace gruve
