#include "gruve/session/step_work.h"

#include <algorithm>

#include "gruve/tensor/status.h"

namespace gruve {

void StepWork::RunBatch(const Batch& batch, Worker& worker) {
  SessionTable& table = worker.sessions();
  const bool are_durable = table.keeper() != nullptr && table.keeper()->durable_steps();
  std::vector<SessionStep> steps;
  steps.reserve(std::max<size_t>(rows_.size(), batch.size()));
  for (const auto& work : batch) static_cast<StepWork&>(*work).AddSteps(steps, are_durable, table);
  RunSessionSteps(*steps_.runner, steps, worker);

  const SessionTable::TimePoint now = table.Now();
  worker.CountBatch(batch, now);
  Errands errands(worker);
  std::span<SessionStep> rest = steps;
  for (const auto& work : batch) {
    auto& each = static_cast<StepWork&>(*work);
    each.FinishSteps(rest.first(each.rows_.size()), now, errands);
    rest = rest.subspan(each.rows_.size());
  }
}

void StepWork::Refuse(const absl::Status& why, Worker& worker) {
  const SessionTable::TimePoint now = worker.sessions().Now();
  for (const StepJob::HeldRow& held : rows_) StepJob::Settle(held, why, now, worker);
  job_->FinishRows(std::ssize(rows_));
}

void StepWork::AddSteps(std::vector<SessionStep>& steps, bool are_durable, SessionTable& table) {
  for (size_t index = 0; index < rows_.size(); ++index) {
    const StepJob::Row& row = *rows_[index].row;
    ServedSession& session = *rows_[index].session;
    steps.push_back({.session = &session,
                     .generation = row.generation,
                     .position = row.position,
                     .names_generation = !row.takes_next && !row.starts,
                     .names_position = row.names_position(),
                     .allows_non_finite = job_->allows_non_finite_,
                     .row = {&steps_.tensors, &row - job_->rows_.data()}});
    const bool is_durable = session.epoch != 0 && (are_durable || row.takes_next);
    if (!row.starts && !row.ends && !is_durable) continue;
    changes_.resize(rows_.size());
    changes_[index] = std::make_shared<SessionChange>(session, table);
    if (row.takes_next) changes_[index]->RequireWholeHistory();
    if (row.starts) steps.back().row.status = Restart(session, table);
  }
}

absl::Status StepWork::Restart(ServedSession& session, SessionTable& table) const {
  GRUVE_ASSIGN_OR_RETURN(
      SessionContents contents,
      StartingContents(job_->start_model_, job_->start_state_, job_->allows_non_finite_));
  contents.idle_timeout = table.IdleTimeoutOf(*job_->start_model_);
  contents.generation = table.NewGeneration();
  return table.Fill(session, std::move(contents));
}

void StepWork::FinishSteps(std::span<SessionStep> steps, SessionTable::TimePoint now,
                           Errands& errands) {
  int64_t finished = 0;
  for (size_t index = 0; index < rows_.size(); ++index) {
    const StepJob::HeldRow& held = rows_[index];
    StepRow& step = steps[index].row;
    if (step.status.ok()) job_->Stepped(*held.row, *held.session);
    if (!changes_.empty() && changes_[index]) {
      if (step.status.ok()) {
        Commit(held, step, std::move(changes_[index]), errands);
        continue;
      }
      changes_[index]->Undo();
    }
    StepJob::Settle(held, std::move(step.status), now, errands.worker());
    ++finished;
  }
  if (finished > 0) job_->FinishRows(finished);
}

void StepWork::Commit(const StepJob::HeldRow& held, const StepRow& step,
                      std::shared_ptr<SessionChange> change, Errands& errands) const {
  const ServedSession& session = *held.session;
  const auto done = [job = job_, held, step, generation = session.generation,
                     position = session.position,
                     version = session.served->version](absl::Status status, Worker& worker) {
    if (status.ok()) {
      held.row->generation = generation;
      held.row->position = position;
      held.row->version = version;
    } else {
      ClearStepOutputs(step);
    }
    if (absl::IsAborted(status)) {
      // It ran on a stale copy.
      if (held.takeovers < kMaxTakeovers) {
        Errands own(worker);
        return StepJob::Admit(job, {held.row, held.session, held.takeovers + 1}, own);
      }
      status = SessionContestedError(held.session->name());
    }
    // A commit has counted as a use already.
    StepJob::Settle(held, status, worker.sessions().Now(), worker, /*used=*/!status.ok());
    job->FinishRows(1);
  };
  SessionChange::Commit(
      std::move(change),
      held.row->ends ? SessionChange::Then::kCloses : SessionChange::Then::kStaysOpen, errands,
      done);
}

}  // namespace gruve
