#include "gruve/client/internal/step_retrier.h"

#include <algorithm>
#include <cstdio>
#include <map>
#include <optional>
#include <span>
#include <utility>

#include "gruve/base/error_reasons.h"
#include "gruve/client/internal/replica_stream.h"
#include "gruve/io/text.h"
#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

constexpr size_t kCheckpointsPerCall = 4096;
// A session reuses the memory of its last step for the next, up to this much.
constexpr size_t kMaxSpareBytes = 64 << 10;

// Returns the end of an error message, such as " within 10 s: CAUSE".
std::string TimeoutSuffix(std::chrono::milliseconds time, const absl::Status& cause) {
  return absl::StrCat(" within ", std::chrono::duration<double>(time).count(),
                      " s: ", cause.message());
}

// Returns whether a checkpoint failed because the session has ended or been restarted, so that its
// old steps no longer matter.
bool HasNothingToSave(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsAborted(status) ||
         (absl::IsFailedPrecondition(status) && ReasonOf(status) != kReasonRecordUnusable);
}

void ReportUnsaved(const ClientSession& session, const absl::Status& cause) {
  const std::string line = absl::StrCat(
      "gruve: session ", Quoted(session.id), " of model ", Quoted(session.model),
      " is at position ", session.position.load(), ", but may be saved only up to ",
      session.durable.load(), ": ",
      absl::IsCancelled(cause) ? "the client ended before a server confirmed a checkpoint"
                               : Printable(std::string(cause.message())),
      "\n");
  std::fputs(line.c_str(), stderr);
}

absl::Status GiveUpError(const RetryPolicy& retry, std::chrono::milliseconds resume_timeout) {
  const auto& [cause, outcome] = retry.last_failure();
  const std::string why = TimeoutSuffix(resume_timeout, cause);
  if (outcome != Attempt::Outcome::kBusy) {
    return absl::UnavailableError("the connection did not return" + why);
  }
  if (retry.in_doubt()) return absl::UnavailableError("the step was not answered" + why);
  return WithReason(ReasonOf(cause), {cause.code(), "the step was not taken" + why});
}

void NoteDurable(ClientSession& session, uint64_t durable) {
  session.durable = std::max<uint64_t>(session.durable, durable);
  session.replay_buffer.DropUpTo(durable);
}

// Returns where a replay starts for a server at `position`: one step earlier, if that is buffered.
// The server refuses that repeat if another client sent different inputs.
uint64_t ReplayStart(const ClientSession& session, uint64_t position) {
  const PackedStep* last = session.replay_buffer.EndingAt(position);
  return last != nullptr ? last->start : position;
}

// Makes one call for sessions that share a replica and a model.
std::vector<RowAnswer> CallCheckpointSessions(std::span<const SessionPtr> sessions) {
  v1::CheckpointSessionsRequest request;
  request.set_model(sessions.front()->model);
  for (const SessionPtr& session : sessions) request.add_ids(session->id);
  Connection& connection = sessions.front()->pending.retry.replica()->connection;
  v1::CheckpointSessionsResponse response;
  Attempt attempt = connection.Call("CheckpointSessions", request, response);
  if (absl::IsDeadlineExceeded(attempt.status)) {
    // Treat a store that is too slow like one that is down.
    attempt.status = absl::UnavailableError(attempt.status.message());
  } else if (attempt.status.ok() && (response.generations_size() != request.ids_size() ||
                                     response.durable_positions_size() != request.ids_size())) {
    attempt.status =
        absl::DataLossError("the server's answer does not have a row for each session");
  }
  std::vector<RowAnswer> answers(sessions.size(), {attempt});
  if (!attempt.status.ok()) return answers;
  for (int i = 0; i < request.ids_size(); ++i) {
    answers[i].generation = response.generations(i);
    answers[i].durable = response.durable_positions(i);
  }
  for (const v1::RowError& error : response.errors()) {
    if (error.row() < answers.size()) answers[error.row()].status = StatusFromProto(error);
  }
  return answers;
}

}  // namespace

std::shared_ptr<ClientCore> ClientCore::Create(std::string address, Settings options) {
  // A callback can own the last Session. Its thread cannot join itself, so delete on another.
  const auto destroy = [](ClientCore* core) {
    if (core->steps.CheckNotInCallback().ok()) {
      delete core;
    } else {
      std::thread([core] { delete core; }).detach();
    }
  };
  return {new ClientCore{{std::move(address), std::move(options)}}, destroy};
}

StepRetrier::StepRetrier(ReplicaSet& replicas)
    : replicas_(replicas),
      retries_([this](const std::vector<SessionPtr>& due) {
        for (const SessionPtr& session : due) Dispatch(session);
      }),
      checkpoints_([this](const std::vector<SessionPtr>& due) { SendCheckpoints(due); }) {}

StepRetrier::~StepRetrier() {
  // A resume_timeout of 0 must still leave time for one attempt.
  constexpr std::chrono::milliseconds kMinWait = std::chrono::seconds(2);
  const Clock::time_point deadline =
      Clock::now() + std::min(std::max(options_.resume_timeout, kMinWait), options_.timeout);
  MutexLock lock(final_mutex_);
  while (final_checkpoints_ > 0 && final_checkpoint_ended_.WaitUntil(lock, deadline)) {
  }
  lock.Unlock();
  stopping_ = true;
  replicas_.Stop();
  retries_.Stop();
  checkpoints_.Stop();
}

absl::StatusOr<NamedTensors> StepRetrier::Step(const SessionPtr& session,
                                               const NamedTensors* inputs) {
  struct {
    Mutex mutex;
    CondVar answered;
    std::optional<absl::StatusOr<NamedTensors>> result ABSL_GUARDED_BY(mutex);
  } call;
  const auto done = [&call](absl::StatusOr<NamedTensors> result) {
    const MutexLock lock(call.mutex);
    call.result = std::move(result);
    call.answered.NotifyOne();
  };
  GRUVE_RETURN_IF_ERROR(CheckNotInCallback());
  GRUVE_RETURN_IF_ERROR(BeginStep(*session, inputs, done));
  // The first attempt, which is nearly always the last, runs on the caller's own thread.
  if (const PackedStep* step = NextStep(*session)) {
    Replica& replica = *session->pending.retry.ChooseReplica(session->model, session->id);
    OnStepAnswer(session, replica.stream.Step(session, *step));
  } else {
    Dispatch(session);
  }
  MutexLock lock(call.mutex);
  while (!call.result) call.answered.Wait(lock);
  return *std::move(call.result);
}

absl::Status StepRetrier::StepAsync(const SessionPtr& session, const NamedTensors* inputs,
                                    StepCallback done) {
  if (!done) return Invalid("the step has no callback");
  GRUVE_RETURN_IF_ERROR(BeginStep(*session, inputs, std::move(done)));
  session->pending.done_is_callback = true;
  Dispatch(session);
  return absl::OkStatus();
}

std::future<absl::Status> StepRetrier::StartCheckpoint(const SessionPtr& session) {
  const auto promise = std::make_shared<std::promise<absl::Status>>();
  std::future<absl::Status> future = promise->get_future();
  const auto done = [promise](const absl::StatusOr<NamedTensors>& result) {
    promise->set_value(result.status());
  };
  absl::Status status = CheckNotInCallback();
  if (status.ok()) status = Begin(*session, done);
  if (status.ok()) {
    Dispatch(session);
  } else {
    done(status);
  }
  return future;
}

void StepRetrier::StartFinalCheckpoint(const SessionPtr& session) {
  if (!session->Claim().ok()) return;
  const bool wanted = session->replay_buffer.bytes() > 0 && !session->skip_final_checkpoint;
  session->Release();
  // The session will own this callback, so the callback must not own the session.
  const auto done = [this, &saved = *session](const absl::StatusOr<NamedTensors>& result) {
    if (!result.ok() && !HasNothingToSave(result.status())) ReportUnsaved(saved, result.status());
    const MutexLock lock(final_mutex_);
    if (--final_checkpoints_ == 0) final_checkpoint_ended_.NotifyAll();
  };
  if (!wanted || !Begin(*session, done).ok()) return;
  {
    const MutexLock lock(final_mutex_);
    ++final_checkpoints_;
  }
  Dispatch(session);
}

absl::Status StepRetrier::CheckNotInCallback() const {
  if (callback_thread_ != std::this_thread::get_id()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a step's callback cannot wait for an answer: use StepAsync");
}

void StepRetrier::SetHome(ClientSession& session, const std::shared_ptr<Replica>& replica) {
  if (session.SetHome(replica)) ++failovers_;
}

absl::Status StepRetrier::Begin(ClientSession& session, StepCallback done) {
  GRUVE_RETURN_IF_ERROR(session.Claim());
  // Only a stored session can move to another replica.
  ReplicaSet* const replicas = session.stored ? &replicas_ : nullptr;
  session.pending = {.done = std::move(done),
                     .retry = {replicas, session.home(), options_.resume_timeout},
                     .deadline = Clock::now() + options_.timeout};
  return absl::OkStatus();
}

absl::Status StepRetrier::BeginStep(ClientSession& session, const NamedTensors* inputs,
                                    StepCallback done) {
  GRUVE_RETURN_IF_ERROR(Begin(session, nullptr));
  if (inputs == nullptr) {
    session.step.AssignFinish(session.model, session.id);
  } else if (absl::Status status = session.step.Assign(session.model, *inputs); !status.ok()) {
    session.Release();
    return status;
  }
  session.step.start = session.position;
  session.pending.has_step = true;
  session.pending.done = std::move(done);
  if (session.stored && replicas_.may_have_several()) ConsiderMove(session);
  return absl::OkStatus();
}

// A move is a failover by choice: the target takes the session over, and is sent what it lacks.
void StepRetrier::ConsiderMove(ClientSession& session) {
  Rebalancer& rebalancer = replicas_.rebalancer();
  const Clock::time_point now = Clock::now();
  if (now < session.may_move_at || !rebalancer.has_room(now)) return;
  const bool can_replay = session.durable == session.position ||
                          session.replay_buffer.StartingAt(session.durable) != nullptr;
  if (!can_replay || NextStep(session) == nullptr) return;
  session.may_move_at = now + Rebalancer::kInterval;
  const absl::StatusOr<Replicas> members = replicas_.Members();
  if (!members.ok()) return;
  std::shared_ptr<Replica> best = BestReplica(*members, session.model, session.id);
  if (best != session.home() && rebalancer.TryMove(best->connection, now)) {
    session.pending.retry.TryMoveTo(std::move(best));
  }
}

const PackedStep* StepRetrier::NextStep(ClientSession& session) const {
  if (const std::optional<uint64_t> at = session.pending.replay_at) {
    if (const PackedStep* kept = session.replay_buffer.StartingAt(*at)) return kept;
    session.pending.replay_at.reset();
  }
  const bool has_room = session.replay_buffer.bytes() < options_.replay_bytes;
  return session.pending.has_step && has_room ? &session.step : nullptr;
}

void StepRetrier::RunCallback(absl::FunctionRef<void()> callback) {
  const MutexLock lock(callback_mutex_);
  callback_thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  callback();
  callback_thread_.store({}, std::memory_order_relaxed);
}

void StepRetrier::Dispatch(const SessionPtr& session) {
  if (stopping_) return Finish(session, ClientDestroyedError());
  Replica& replica = *session->pending.retry.ChooseReplica(session->model, session->id);
  bool queued = false;
  if (const PackedStep* step = NextStep(*session)) {
    const auto done = [this](const SessionPtr& answered, RowAnswer answer) {
      OnStepAnswer(answered, std::move(answer));
    };
    queued = replica.stream.StepAsync(*step, {session, done});
  } else if (session->pending.has_step ||
             (session->stored && session->durable < session->position)) {
    queued = checkpoints_.Add(session, Clock::now());
  } else {
    return Finish(session, NamedTensors());
  }
  if (!queued) Finish(session, ClientDestroyedError());
}

void StepRetrier::DispatchAt(const SessionPtr& session, Clock::time_point due) {
  if (due <= Clock::now()) return Dispatch(session);
  if (!retries_.Add(session, std::min(due, session->pending.deadline))) {
    Finish(session, ClientDestroyedError());
  }
}

void StepRetrier::OnStepAnswer(const SessionPtr& session, RowAnswer answer) {
  PendingOperation& pending = session->pending;
  if (absl::IsOutOfRange(answer.status) && answer.generation == session->generation &&
      session->stored) {
    // During a replay the server can also be ahead, if it had the session before.
    const uint64_t start = ReplayStart(*session, answer.position);
    const bool needs_replay =
        pending.replay_at ? start != *pending.replay_at : answer.position < session->position;
    if (needs_replay) return ReplayFrom(session, start);
    session->diverged = pending.replay_at.has_value();
  }
  if (!answer.status.ok()) return OnFailure(session, answer);

  SetHome(*session, pending.retry.replica());
  if (pending.replay_at) {
    ++replayed_steps_;
    pending.retry.OnProgress();
    NoteDurable(*session, answer.durable);
    return ReplayFrom(session, answer.position);
  }
  PackedStep& step = session->step;
  session->position.store(answer.position, std::memory_order_relaxed);
  if (session->stored) {
    if (answer.position > step.start) {
      session->replay_buffer.Add(
          {step.signature, std::move(step.bytes), step.start, answer.position});
    }
    NoteDurable(*session, answer.durable);
  } else if (step.bytes.capacity() > kMaxSpareBytes) {
    std::string().swap(step.bytes);
  }
  Finish(session, std::move(answer.outputs));
}

void StepRetrier::SendCheckpoints(const std::vector<SessionPtr>& sessions) {
  std::map<std::pair<const Replica*, std::string>, std::vector<SessionPtr>> groups;
  for (const SessionPtr& session : sessions) {
    groups[{session->pending.retry.replica().get(), session->model}].push_back(session);
  }
  for (const auto& [key, group] : groups) {
    for (size_t first = 0; first < group.size(); first += kCheckpointsPerCall) {
      const auto some =
          std::span(group).subspan(first, std::min(kCheckpointsPerCall, group.size() - first));
      const std::vector<RowAnswer> answers =
          stopping_ ? std::vector<RowAnswer>(some.size(), {{ClientDestroyedError()}})
                    : CallCheckpointSessions(some);
      for (size_t i = 0; i < some.size(); ++i) OnCheckpointAnswer(some[i], answers[i]);
    }
  }
}

void StepRetrier::OnCheckpointAnswer(const SessionPtr& session, const RowAnswer& answer) {
  if (absl::IsUnavailable(answer.status) && answer.outcome == Attempt::Outcome::kAnswered) {
    return OnStoreDown(session, answer.status);
  }
  if (!answer.status.ok()) return OnFailure(session, answer);
  if (answer.generation != session->generation) {
    return Finish(session, absl::AbortedError(absl::StrCat(
                               "session ", Quoted(session->id),
                               " was reset, given a state or opened again by another client")));
  }
  PendingOperation& pending = session->pending;
  SetHome(*session, pending.retry.replica());
  pending.retry.OnProgress();
  if (pending.has_step) pending.deadline = Clock::now() + options_.timeout;
  if (answer.durable < session->position) {
    return ReplayFrom(session, ReplayStart(*session, answer.durable));
  }
  NoteDurable(*session, answer.durable);
  ReplayFrom(session, answer.durable);
}

void StepRetrier::OnStoreDown(const SessionPtr& session, const absl::Status& cause) {
  PendingOperation& pending = session->pending;
  if (pending.has_step) {
    // Extend the deadline, so that the step waits for the store. Failing it would force the user to
    // buffer or drop its frames.
    pending.deadline = Clock::now() + options_.timeout;
    if (!std::exchange(pending.reported_full, true) && options_.on_replay_buffer_full) {
      RunCallback([&] { options_.on_replay_buffer_full(session->model, session->id, cause); });
    }
  } else if (Clock::now() >= pending.deadline) {
    return Finish(session, absl::UnavailableError("session " + Quoted(session->id) +
                                                  " did not become durable" +
                                                  TimeoutSuffix(options_.timeout, cause)));
  }
  DispatchAt(session, pending.retry.OnStoreDown());
}

void StepRetrier::OnFailure(const SessionPtr& session, Attempt attempt) {
  if (stopping_) return Finish(session, ClientDestroyedError());
  const absl::Status& status = attempt.status;
  if (attempt.outcome == Attempt::Outcome::kAnswered &&
      (absl::IsUnavailable(status) || ReasonOf(status) == kReasonOverloaded)) {
    attempt.outcome = Attempt::Outcome::kBusy;
  }
  RetryPolicy& retry = session->pending.retry;
  if (retry.is_moving()) {
    if (!absl::IsInvalidArgument(status)) {
      replicas_.rebalancer().NoteFailedMove(retry.replica()->connection);
    }
    retry.CancelMove(attempt);
    session->diverged = false;
    return ReplayFrom(session, session->position);
  }
  if (retry.IsFinal(attempt)) {
    if (!absl::IsNotFound(status) || session->stored) return Finish(session, status);
    const std::string message =
        absl::StrCat(status.message(), "; it was not stored, so a restart loses it");
    return Finish(session, WithReason(ReasonOf(status), absl::NotFoundError(message)));
  }
  const std::optional<Clock::time_point> next = retry.OnFailure(retry.replica(), attempt);
  if (!next) return Finish(session, GiveUpError(retry, options_.resume_timeout));
  if (Clock::now() >= session->pending.deadline) {
    return Finish(session, absl::DeadlineExceededError("no server answered" +
                                                       TimeoutSuffix(options_.timeout, status)));
  }
  DispatchAt(session, *next);
}

void StepRetrier::ReplayFrom(const SessionPtr& session, uint64_t position) {
  PendingOperation& pending = session->pending;
  pending.replay_at.reset();
  if (position >= session->position) return Dispatch(session);
  if (session->replay_buffer.StartingAt(position) == nullptr) {
    // The store has lost steps, but the session's home may still have them.
    if (pending.retry.is_moving()) return OnFailure(session, {absl::DataLossError("")});
    return Finish(session, absl::DataLossError(absl::StrCat(
                               "session ", Quoted(session->id), " went back from position ",
                               session->position.load(), " to ", position,
                               ", and this client does not have the steps from there")));
  }
  if (Clock::now() >= pending.deadline) {
    return Finish(session,
                  NoAnswerError(pending.retry.replica()->connection.address(), options_.timeout));
  }
  pending.replay_at = position;
  Dispatch(session);
}

void StepRetrier::Finish(const SessionPtr& session, absl::StatusOr<NamedTensors> result) {
  StepCallback done = std::exchange(session->pending.done, nullptr);
  const bool is_callback = session->pending.done_is_callback;
  session->skip_final_checkpoint = !result.ok() && !absl::IsInvalidArgument(result.status()) &&
                                   !absl::IsResourceExhausted(result.status());
  session->Release();
  if (!is_callback) return done(std::move(result));
  // Destroy the callback inside RunCallback too, since it may own the last Session.
  RunCallback([&] { std::exchange(done, nullptr)(std::move(result)); });
}

}  // namespace gruve::internal
