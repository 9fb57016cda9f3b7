#ifndef GRUVE_SESSION_STEP_WORK_H_
#define GRUVE_SESSION_STEP_WORK_H_

#include <memory>
#include <vector>

#include "gruve/session/session_change.h"
#include "gruve/session/session_step.h"
#include "gruve/session/step_job.h"

namespace gruve {

// Rows of one job and one version of the model, whose sessions are held.
class StepWork final : public Work {
 public:
  StepWork(std::shared_ptr<StepJob> job, const PreparedSteps& steps,
           std::vector<StepJob::HeldRow> rows, int64_t weight, const Demand& demand)
      : Work(steps.runner.get(), weight, demand),
        job_(std::move(job)),
        steps_(steps),
        rows_(std::move(rows)) {}

  void RunBatch(const Batch& batch, Worker& worker) override;
  void Refuse(const absl::Status& why, Worker& worker) override;

 private:
  void AddSteps(std::vector<SessionStep>& steps, bool are_durable, SessionTable& table);
  absl::Status Restart(ServedSession& session, SessionTable& table) const;
  // `steps` are those of its rows.
  void FinishSteps(std::span<SessionStep> steps, SessionTable::TimePoint now, Errands& errands);
  void Commit(const StepJob::HeldRow& held, const StepRow& step,
              std::shared_ptr<SessionChange> change, Errands& errands) const;

  const std::shared_ptr<StepJob> job_;
  const PreparedSteps& steps_;
  const std::vector<StepJob::HeldRow> rows_;
  // Empty, or for each row its change, if that must be committed before it is answered.
  std::vector<std::shared_ptr<SessionChange>> changes_;
};

}  // namespace gruve

#endif  // GRUVE_SESSION_STEP_WORK_H_
