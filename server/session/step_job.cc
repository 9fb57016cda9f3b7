#include "gruve/session/step_job.h"

#include <algorithm>

#include "gruve/session/session_change.h"
#include "gruve/session/step_work.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A step that repeats the last one is at neither position, but gives no reason for doubt.
bool Disagrees(const StepJob::Row& row, const ServedSession& session) {
  if (!row.takes_next && row.generation != session.generation) return true;
  return row.names_position() && row.position != session.position &&
         row.position != session.position - session.last_step.frames;
}

}  // namespace

void StepJob::Start(const std::shared_ptr<StepJob>& job, Worker& worker) {
  SessionTable& table = worker.sessions();
  const SessionTable::TimePoint now = table.Now();
  // By binding.
  std::vector<std::pair<const Binding*, std::vector<HeldRow>>> ready;
  std::vector<HeldRow> unready;
  // The extra one keeps the job from finishing before this function does.
  job->rows_left_ = std::ssize(job->rows_) + 1;
  int64_t finished = 1;

  const std::shared_ptr<const ServedModel> none;
  std::unique_lock lock(job->binding_);
  for (Row& row : job->rows_) {
    const auto make_waiter = [&] {
      return [job, &row](ServedSession& session, Worker& later) {
        Errands errands(later);
        Admit(job, {&row, &session}, errands);
      };
    };
    const auto found = table.Acquire({job->owner_, job->model_name_, row.id}, now, make_waiter,
                                     row.starts ? job->start_model_ : none);
    if (!found.ok()) {
      row.generation = row.position = 0;
      row.status = found.status();
      ++finished;
      continue;
    }
    const HeldRow held = {&row, *found};
    if (held.session == nullptr) continue;
    if (!IsReady(held, table, now)) {
      unready.push_back(held);
      continue;
    }
    const Binding* binding = &job->BindingFor(held);
    if (ready.empty() || ready.back().first != binding) {
      ready.emplace_back().first = binding;
      if (ready.size() == 1) ready[0].second.reserve(job->rows_.size());
    }
    ready.back().second.push_back(held);
  }
  lock.unlock();
  for (auto& [binding, rows] : ready) Schedule(job, *binding, std::move(rows), worker);
  Errands errands(worker);
  for (const HeldRow& held : unready) Admit(job, held, errands);
  job->FinishRows(finished);
}

bool StepJob::IsReady(const HeldRow& held, const SessionTable& table, SessionTable::TimePoint now) {
  // A client that has been to another server and back has left this one idle, as has a pause.
  constexpr std::chrono::seconds kTrustedFor(2);
  const ServedSession& session = *held.session;
  if (session.vacant) return held.row->starts && table.keeper() == nullptr;
  if (held.row->starts || !MayBeStale(session, table)) return true;
  // Such a step is stored at once, and that write finds out a stale copy.
  if (held.row->takes_next) return !Disagrees(*held.row, session);
  const Keeper& keeper = *table.keeper();
  return !Disagrees(*held.row, session) &&
         (now - session.last_used < kTrustedFor || !keeper.is_up() || keeper.durable_steps());
}

void StepJob::Admit(const std::shared_ptr<StepJob>& job, const HeldRow& held, Errands& errands) {
  const SessionTable& table = errands.worker().sessions();
  if (IsReady(held, table, table.Now())) return ScheduleOne(job, held, errands.worker());
  FetchSession(*held.session, errands, [job, held](const absl::Status& status, Worker& worker) {
    const ServedSession& session = *held.session;
    const bool can_run =
        status.ok() || (session.vacant ? held.row->starts && !absl::IsUnavailable(status)
                                       : !Disagrees(*held.row, session));
    if (can_run) return ScheduleOne(job, held, worker);
    Settle(held, status, worker.sessions().Now(), worker);
    job->FinishRows(1);
  });
}

void StepJob::ScheduleOne(const std::shared_ptr<StepJob>& job, const HeldRow& held,
                          Worker& worker) {
  std::unique_lock lock(job->binding_);
  const Binding& binding = job->BindingFor(held);
  lock.unlock();
  Schedule(job, binding, {held}, worker);
}

void StepJob::Settle(const HeldRow& held, absl::Status status, SessionTable::TimePoint now,
                     Worker& worker, bool used) {
  Row& row = *held.row;
  ServedSession& session = *held.session;
  // A row that has closed its session keeps what the step left.
  if (!session.vacant || !status.ok()) {
    row.generation = session.generation;
    row.position = session.position;
    row.version = session.vacant ? 0 : session.served->version;
  }
  row.durable_position = session.durable_position.load(std::memory_order_relaxed);
  row.status = std::move(status);
  worker.Release(session, now, used);
}

StepJob::Binding& StepJob::BindingFor(const HeldRow& held) {
  const std::shared_ptr<const ServedModel>& served =
      held.row->starts ? start_model_ : held.session->served;
  for (Binding& binding : bindings_) {
    if (binding.served == served) return binding;
  }
  const Model& model = *served->model;
  absl::Status refusal = model.streamer() ? Accept(served) : StartingContents(served, {}).status();
  if (!refusal.ok()) return bindings_.emplace_back(Binding{served, std::move(refusal)});
  absl::StatusOr<PreparedSteps> steps = model.streamer()->Prepare(inputs_, std::ssize(rows_));
  absl::Status status = steps.ok() ? BindOutputs(model, *steps) : steps.status();
  if (status.ok()) {
    const bool keeps_format = steps->tensors.frames == 0 && !held.row->starts;
    status =
        ExpectState(model, keeps_format ? *held.session->format : *steps->runner->state_format());
  }
  if (status.ok()) {
    steps->tensors.requester = requester_;
  } else {
    steps = Within("model " + Quoted(served->name), status);
  }
  return bindings_.emplace_back(Binding{served, std::move(steps)});
}

absl::Status StepJob::BindOutputs(const Model& model, PreparedSteps& steps) {
  if (steps.tensors.frames == 0) return absl::OkStatus();
  const bool is_first = outputs_.empty();
  steps.tensors.outputs.resize(model.outputs().size());
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    if (!model.analysis().IsStepOutput(index)) continue;
    const std::string& name = model.outputs()[index].name;
    const DataType type = steps.runner->OutputType(index);
    Shape shape = steps.runner->OutputShape(index, steps.tensors.frames);
    shape.insert(shape.begin(), std::ssize(rows_));
    if (is_first) {
      GRUVE_ASSIGN_OR_RETURN(Tensor tensor, AllocateOutput(name, type, shape));
      outputs_.push_back({name, std::move(tensor)});
    }
    const Tensor* output = FindTensor(outputs_, name);
    if (output == nullptr || output->type() != type || output->shape() != shape) {
      return Invalid("its version has other outputs than that of the first row; step it apart");
    }
    steps.tensors.outputs[index] = *output;
  }
  return absl::OkStatus();
}

void StepJob::Schedule(const std::shared_ptr<StepJob>& job, const Binding& binding,
                       std::vector<HeldRow> rows, Worker& worker) {
  if (!binding.steps.ok()) {
    const SessionTable::TimePoint now = worker.sessions().Now();
    for (const HeldRow& held : rows) Settle(held, binding.steps.status(), now, worker);
    job->FinishRows(std::ssize(rows));
    return;
  }
  // Live steps stay on the worker, unless one message of them would keep it for tens of
  // milliseconds. So does a recording, while it takes well under one.
  constexpr int64_t kMaxLiveFrames = 64;
  const int64_t frames = binding.steps->tensors.frames;
  const double work = binding.steps->runner->frame_work() * static_cast<double>(frames) *
                      static_cast<double>(rows.size());
  const bool is_long = work > (frames > kMaxLiveFrames ? 2e7 : 1e9);
  // Many messages must not add up to a long batch either.
  constexpr double kWorkOfARow = 2e8 / WorkQueue::kFullBatchRows;
  const auto weight =
      std::max(std::ssize(rows), static_cast<int64_t>(std::min(work, 1e12) / kWorkOfARow));
  const Demand demand = {job->requester_, binding.served->counters.get(), std::ssize(rows), frames,
                         work};
  worker.Schedule(std::make_unique<StepWork>(job, *binding.steps, std::move(rows), weight, demand),
                  is_long);
}

void StepJob::FinishRows(int64_t count) {
  if ((rows_left_ -= count) > 0) return;
  // If no version of the model takes the inputs, the fault is the request's and not a row's.
  const bool none_ran =
      std::ranges::none_of(bindings_, [](const Binding& binding) { return binding.steps.ok(); });
  if (!bindings_.empty()) {
    bindings_[0].served->counters->CountRequest(
        std::ranges::all_of(rows_, [](const Row& row) { return row.status.ok(); }));
  }
  Finish(none_ran && !bindings_.empty() ? bindings_[0].steps.status() : absl::OkStatus());
}

}  // namespace gruve
