#include "gruve/serving/step_job.h"

#include <algorithm>

#include "gruve/graph/stream/frame_copy.h"
#include "gruve/serving/session_change.h"
#include "gruve/serving/session_step.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// Returns whether the row names neither the session's next step nor a repeat of its last.
bool IsAtOtherPosition(const StepJob::Row& row, const ServedSession& session) {
  if (!row.takes_next && row.generation != session.generation) return true;
  return row.names_position() && row.position != session.position &&
         row.position != session.position - session.last_step.frames;
}

}  // namespace

// The rows of one job that run on one version of the model. Their sessions are held.
class StepWork final : public Work {
 public:
  StepWork(std::shared_ptr<StepJob> job, SessionStorage storage, const PreparedSteps& steps,
           std::vector<StepJob::HeldRow> rows, int64_t weight, const WorkInfo& info)
      : Work(steps.runner.get(), weight, info),
        job_(std::move(job)),
        storage_(storage),
        steps_(steps),
        rows_(std::move(rows)) {}

  void RunBatch(const Batch& batch, Worker& worker) override;
  void Refuse(const absl::Status& why, Worker& worker) override;

 private:
  void AddSteps(std::vector<SessionStep>& steps, bool are_durable, SessionTable& table);
  absl::Status Restart(ServedSession& session, SessionTable& table) const;
  // `steps` has one entry for each of this work's rows.
  void FinishSteps(std::span<SessionStep> steps, TimePoint now, SessionContext& context);
  void Commit(const StepJob::HeldRow& held, const StepRow& step,
              std::shared_ptr<SessionChange> change, SessionContext& context) const;

  const std::shared_ptr<StepJob> job_;
  const SessionStorage storage_;
  const PreparedSteps& steps_;
  const std::vector<StepJob::HeldRow> rows_;
  // For each row, its change if that must be stored before it is answered. Empty if none must.
  std::vector<std::shared_ptr<SessionChange>> changes_;
};

void StepJob::Start(const std::shared_ptr<StepJob>& job, SessionStorage storage, Worker& worker) {
  SessionContext context(storage, worker);
  SessionTable& table = context.table();
  const TimePoint now = table.Now();
  // The rows that can run at once, grouped by binding.
  std::vector<std::pair<const Binding*, std::vector<HeldRow>>> ready;
  std::vector<HeldRow> unready;
  // The extra count keeps the job from finishing before this function does.
  job->rows_left_ = std::ssize(job->rows_) + 1;
  int64_t finished = 1;

  const std::shared_ptr<const ServedModel> none;
  MutexLock lock(job->mutex_);
  for (Row& row : job->rows_) {
    const auto make_waiter = [&] {
      return context.Bind<ServedSession&>([job, &row](ServedSession& session, SessionContext& own) {
        FetchAndSchedule(job, {&row, &session}, own);
      });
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
    if (!IsReady(held, storage, now)) {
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
  lock.Unlock();
  for (auto& [binding, rows] : ready) Schedule(job, *binding, std::move(rows), context);
  for (const HeldRow& held : unready) FetchAndSchedule(job, held, context);
  job->CountEndedRows(finished);
}

bool StepJob::IsReady(const HeldRow& held, SessionStorage storage, TimePoint now) {
  // A session used this recently is assumed to be current: a failover and back, or a pause of this
  // server, would take longer.
  constexpr std::chrono::seconds kMaxTrustedIdleTime(2);
  const ServedSession& session = *held.session;
  if (session.is_placeholder) return held.row->starts && storage.persister == nullptr;
  if (held.row->starts || !MayBeStale(session, storage)) return true;
  // Such a step is stored at once, and that write detects a stale copy.
  if (held.row->takes_next) return !IsAtOtherPosition(*held.row, session);
  const SessionPersister& persister = *storage.persister;
  return !IsAtOtherPosition(*held.row, session) &&
         (now - session.last_used < kMaxTrustedIdleTime || !persister.is_up() ||
          persister.durable_steps());
}

void StepJob::FetchAndSchedule(const std::shared_ptr<StepJob>& job, const HeldRow& held,
                               SessionContext& context) {
  if (IsReady(held, context.storage(), context.table().Now()))
    return ScheduleOne(job, held, context);
  FetchSession(
      *held.session, context, [job, held](const absl::Status& status, SessionContext& own) {
        const ServedSession& session = *held.session;
        const bool can_run = status.ok() || (session.is_placeholder
                                                 ? held.row->starts && !absl::IsUnavailable(status)
                                                 : !IsAtOtherPosition(*held.row, session));
        if (can_run) return ScheduleOne(job, held, own);
        EndRow(held, status, own.table().Now(), own);
        job->CountEndedRows(1);
      });
}

void StepJob::ScheduleOne(const std::shared_ptr<StepJob>& job, const HeldRow& held,
                          SessionContext& context) {
  MutexLock lock(job->mutex_);
  const Binding& binding = job->BindingFor(held);
  lock.Unlock();
  Schedule(job, binding, {held}, context);
}

void StepJob::EndRow(const HeldRow& held, absl::Status status, TimePoint now,
                     SessionContext& context, bool used) {
  Row& row = *held.row;
  ServedSession& session = *held.session;
  // If the row has closed its session, it keeps the generation and position that its step left.
  if (!session.is_placeholder || !status.ok()) {
    row.generation = session.generation;
    row.position = session.position;
    row.version = session.is_placeholder ? 0 : session.served->version;
  }
  row.durable_position = session.durable_position.load(std::memory_order_relaxed);
  row.status = std::move(status);
  context.Release(session, now, used);
}

StepOptions StepJob::OptionsFor(const HeldRow& held) const {
  const int64_t row = held.row - rows_.data();
  if (held.row->starts) return {finishes_, row};
  return {finishes_, row, held.session->format.get(), held.session->state.get()};
}

StepJob::Binding& StepJob::BindingFor(const HeldRow& held) {
  const std::shared_ptr<const ServedModel>& served =
      held.row->starts ? start_model_ : held.session->served;
  const Streamer* streamer = served->model->streamer();
  const auto row_key = [&] { return streamer->RowKey(inputs_, OptionsFor(held)); };
  int keys = 0;
  for (Binding& binding : bindings_) {
    if (binding.served != served) continue;
    if (!binding.row_key || *binding.row_key == row_key()) return binding;
    ++keys;
  }
  // Each key may need a plan of its own, which takes the worker milliseconds to make.
  constexpr int kMaxRowKeys = 16;
  absl::Status refusal = streamer ? AcceptModel(served) : StartingContents(served, {}).status();
  if (keys == kMaxRowKeys) {
    refusal.Update(TooLarge("the rows of one message may differ in at most ", kMaxRowKeys,
                            " ways that decide a shape or a branch"));
  }
  if (!refusal.ok()) return bindings_.emplace_back(Binding{served, {}, std::move(refusal)});
  absl::StatusOr<PreparedSteps> steps = PrepareSteps(*served->model, held);
  if (!steps.ok()) steps = Within("model " + Quoted(served->name), steps.status());
  return bindings_.emplace_back(Binding{served, row_key(), std::move(steps)});
}

absl::StatusOr<PreparedSteps> StepJob::PrepareSteps(const Model& model, const HeldRow& held) {
  GRUVE_ASSIGN_OR_RETURN(PreparedSteps steps,
                         model.streamer()->Prepare(inputs_, std::ssize(rows_), OptionsFor(held)));
  GRUVE_RETURN_IF_ERROR(BindOutputs(model, steps));
  const bool keeps_format = steps.tensors.positions() == 0 && !held.row->starts;
  GRUVE_RETURN_IF_ERROR(
      ExpectState(keeps_format ? *held.session->format : *steps.runner->state_format()));
  steps.tensors.requester = requester_;
  return steps;
}

absl::Status StepJob::BindOutputs(const Model& model, PreparedSteps& steps) {
  auto& [runner, tensors] = steps;
  if (tensors.positions() == 0) return absl::OkStatus();
  const bool is_first = outputs_.empty();
  const auto mismatch = [] {
    return Invalid(
        "the outputs of this session do not match those of another in the same message, which has "
        "another version, shape or encoding; send this session's step in a separate message");
  };
  size_t bound = 0;
  tensors.outputs.resize(model.outputs().size());
  for (int index = 0; index < std::ssize(model.outputs()); ++index) {
    if (!model.analysis().IsStepOutput(index)) continue;
    std::optional<Shape> shape = runner->OutputShape(index, tensors);
    if (!shape) continue;
    shape->insert(shape->begin(), std::ssize(rows_));
    GRUVE_ASSIGN_OR_RETURN(const Dims room, Dims::Packed(*shape));
    const StepRunner::Output& given = runner->output(index);
    BoundOutput output = {model.outputs()[index].name, given.type, *std::move(shape)};
    if (runner->counts_vary()) {
      output.counts_vary = true;
      output.axis = given.axis;
      if (given.axis != kNoTimeAxis) output.shape[given.axis + 1] = 0;
    }
    if (is_first || output.counts_vary) {
      GRUVE_RETURN_IF_ERROR(
          ReserveOutput(output.name, room.element_count() * ElementBytes(given.type)));
    }
    if (is_first && !output.counts_vary) {
      GRUVE_ASSIGN_OR_RETURN(output.tensor, AllocateOutput(output.name, output.type, output.shape));
    }
    if (is_first) outputs_.push_back(output);
    const auto found = std::ranges::find(outputs_, output.name, &BoundOutput::name);
    if (found == outputs_.end() || !found->Matches(output)) return mismatch();
    tensors.outputs[index] = found->tensor;
    // Rows that differ in sample rate need different room, so each binding has its own.
    if (output.counts_vary)
      GRUVE_RETURN_IF_ERROR(runner->AllocateRows(index, std::ssize(rows_), tensors));
    ++bound;
  }
  // An output that this version lacks would reach its rows as zeros.
  return bound == outputs_.size() ? absl::OkStatus() : mismatch();
}

absl::Status StepJob::JoinFrames(const BoundOutput& output) {
  GRUVE_ASSIGN_OR_RETURN(Tensor counts, Tensor::Allocate(DataType::kInt64, {std::ssize(rows_)}));
  std::vector<const Tensor*> sources(rows_.size());
  for (const Binding& binding : bindings_) {
    if (!binding.steps.ok() || binding.steps->tensors.outputs.empty()) continue;
    const std::span<const Port> ports = binding.served->model->outputs();
    const size_t index = std::ranges::find(ports, output.name, &Port::name) - ports.begin();
    for (size_t row = 0; row < rows_.size(); ++row) {
      const int64_t count = binding.steps->tensors.output_frames[index].data<int64_t>()[row];
      if (count == 0) continue;
      counts.data<int64_t>()[row] = count;
      sources[row] = &binding.steps->tensors.outputs[index];
    }
  }
  Shape shape = output.shape;
  const bool has_time = output.axis != kNoTimeAxis;
  const int64_t most = has_time ? std::ranges::max(counts.values<int64_t>()) : 1;
  if (has_time) shape[output.axis + 1] = most;
  GRUVE_ASSIGN_OR_RETURN(const Tensor joined, AllocateOutput(output.name, output.type, shape));
  for (int64_t row = 0; row < std::ssize(rows_); ++row) {
    const Tensor* from = sources[row];
    if (from == nullptr) continue;
    const FrameLayout layout = FrameLayout::Of(output.type, from->dims().Next(), output.axis);
    layout.CopyOverlap(layout.Row(*from, row, 0, has_time ? from->size(output.axis + 1) : 1),
                       layout.Row(joined, row, 0, most), counts.data<int64_t>()[row]);
  }
  output_frames_.push_back({output.name, output.axis, std::move(counts)});
  return absl::OkStatus();
}

void StepJob::Schedule(const std::shared_ptr<StepJob>& job, const Binding& binding,
                       std::vector<HeldRow> rows, SessionContext& context) {
  if (!binding.steps.ok()) {
    const TimePoint now = context.table().Now();
    for (const HeldRow& held : rows) EndRow(held, binding.steps.status(), now, context);
    job->CountEndedRows(std::ssize(rows));
    return;
  }
  // Live steps stay on the worker, unless one message would occupy it for tens of milliseconds.
  // Steps of more frames, as from a recording, stay only if they are short work.
  constexpr int64_t kMaxLiveBlocks = 64;
  constexpr double kMaxLiveWork = 1e9;
  const int64_t frames = binding.steps->tensors.frames;
  const double work = binding.steps->runner->frame_work() * static_cast<double>(frames) *
                      static_cast<double>(rows.size());
  const int64_t blocks = frames / binding.steps->runner->block_size().frames;
  const bool is_long = work > (blocks > kMaxLiveBlocks ? kMaxShortWork : kMaxLiveWork);
  // Heavy rows count as several, so that many messages do not add up to a long batch.
  constexpr double kWorkPerRow = 2e8 / WorkQueue::kFullBatchRows;
  const auto weight =
      std::max(std::ssize(rows), static_cast<int64_t>(std::min(work, 1e12) / kWorkPerRow));
  const TimePoint now = context.table().Now();
  TimePoint live_since = now;
  for (const HeldRow& held : rows) {
    live_since = std::min(live_since, SessionTable::NoteStep(*held.session, now));
  }
  const WorkInfo info = {.requester = job->requester_,
                         .counters = binding.served->counters.get(),
                         .rows = std::ssize(rows),
                         .frames_per_row = frames,
                         .multiply_adds = work,
                         .owner = job->owner_,
                         .live_since = live_since};
  context.worker().Schedule(std::make_unique<StepWork>(job, context.storage(), *binding.steps,
                                                       std::move(rows), weight, info),
                            is_long);
}

void StepJob::CountEndedRows(int64_t count) {
  if ((rows_left_ -= count) > 0) return;
  // If no version of the model takes the inputs, the fault is the request's and not a row's.
  const bool none_ran =
      std::ranges::none_of(bindings_, [](const Binding& binding) { return binding.steps.ok(); });
  if (!bindings_.empty()) {
    bindings_[0].served->counters->CountRequest(
        std::ranges::all_of(rows_, [](const Row& row) { return row.status.ok(); }));
  }
  absl::Status status =
      none_ran && !bindings_.empty() ? bindings_[0].steps.status() : absl::OkStatus();
  for (const BoundOutput& output : outputs_) {
    if (!status.ok() || !output.counts_vary) continue;
    // The rows have run, so this must not look like a refusal. A repeat gets their outputs.
    if (const absl::Status joined = JoinFrames(output); !joined.ok()) {
      status = absl::UnavailableError(joined.message());
    }
  }
  Finish(status);
}

void StepWork::RunBatch(const Batch& batch, Worker& worker) {
  SessionContext context(storage_, worker);
  SessionTable& table = context.table();
  const bool are_durable = storage_.persister != nullptr && storage_.persister->durable_steps();
  std::vector<SessionStep> steps;
  steps.reserve(std::max<size_t>(rows_.size(), batch.size()));
  for (const auto& work : batch) static_cast<StepWork&>(*work).AddSteps(steps, are_durable, table);
  RunSessionSteps(*steps_.runner, steps, table, worker);

  const TimePoint now = table.Now();
  worker.CountBatch(batch, now);
  std::span<SessionStep> rest = steps;
  for (const auto& work : batch) {
    auto& each = static_cast<StepWork&>(*work);
    each.FinishSteps(rest.first(each.rows_.size()), now, context);
    rest = rest.subspan(each.rows_.size());
  }
}

void StepWork::Refuse(const absl::Status& why, Worker& worker) {
  SessionContext context(storage_, worker);
  const TimePoint now = context.table().Now();
  for (const StepJob::HeldRow& held : rows_) StepJob::EndRow(held, why, now, context);
  job_->CountEndedRows(std::ssize(rows_));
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
  contents.generation = table.NewUniqueNumber();
  return table.Fill(session, std::move(contents));
}

void StepWork::FinishSteps(std::span<SessionStep> steps, TimePoint now, SessionContext& context) {
  int64_t finished = 0;
  for (size_t index = 0; index < rows_.size(); ++index) {
    const StepJob::HeldRow& held = rows_[index];
    StepRow& step = steps[index].row;
    if (step.status.ok()) job_->OnStepped(*held.session);
    if (!changes_.empty() && changes_[index]) {
      if (step.status.ok()) {
        Commit(held, step, std::move(changes_[index]), context);
        continue;
      }
      changes_[index]->Undo();
    }
    StepJob::EndRow(held, std::move(step.status), now, context);
    ++finished;
  }
  if (finished > 0) job_->CountEndedRows(finished);
}

void StepWork::Commit(const StepJob::HeldRow& held, const StepRow& step,
                      std::shared_ptr<SessionChange> change, SessionContext& context) const {
  const ServedSession& session = *held.session;
  const auto done = [job = job_, held, step, generation = session.generation,
                     position = session.position,
                     version = session.served->version](absl::Status status, SessionContext& own) {
    if (status.ok()) {
      held.row->generation = generation;
      held.row->position = position;
      held.row->version = version;
    } else {
      ClearStepOutputs(step);
    }
    if (absl::IsAborted(status)) {
      // The step ran on a stale copy, so fetch the session and run it again.
      if (held.takeovers < kMaxTakeovers) {
        return StepJob::FetchAndSchedule(job, {held.row, held.session, held.takeovers + 1}, own);
      }
      status = SessionContestedError(held.session->name());
    }
    // A commit has counted as a use already.
    StepJob::EndRow(held, status, own.table().Now(), own, /*used=*/!status.ok());
    job->CountEndedRows(1);
  };
  SessionChange::Commit(
      std::move(change),
      held.row->ends ? SessionChange::Then::kCloses : SessionChange::Then::kStaysOpen, context,
      done);
}

}  // namespace gruve
