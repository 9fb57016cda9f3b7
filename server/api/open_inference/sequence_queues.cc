#include "gruve/api/open_inference/sequence_queues.h"

#include <utility>

#include "absl/strings/match.h"
#include "gruve/api/open_inference/sequence_step.h"
#include "gruve/base/error_reasons.h"
#include "gruve/serving/session_control.h"

namespace gruve::open_inference {
namespace {

using Recovery = Refusal::Recovery;

// A step that was already in flight could be mistaken for the refused one sent again, since inputs
// such as silence repeat. So an error is held back until the sequence's steps have stopped arriving
// for a moment, and only a step that begins after it was sent counts as a retry.
constexpr std::chrono::milliseconds kQuietBeforeError(50);
constexpr std::chrono::milliseconds kMaxErrorDelay(500);

// Returns whether the request itself is wrong, so that sending it again would not help.
bool IsFaultOfRequest(const absl::Status& status, InferCall::Route route) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kUnimplemented:
      return true;
    case absl::StatusCode::kResourceExhausted:
      // On a stream, the steps behind one that is too large can take long to arrive.
      return route == InferCall::Route::kUnary && ReasonOf(status) != kReasonOverloaded;
    default:
      return false;
  }
}

absl::Status OrderError(const SequenceKey& key, StepOrder order) {
  if (order == StepOrder::kUnnumbered) {
    return Unsupported("the server's build of gRPC does not tell in which order calls began; send ",
                       "the steps of sequence ", Quoted(key.id), " on a stream");
  }
  if (order == StepOrder::kKnownIfAlone) {
    return absl::AbortedError(absl::StrCat(
        "steps of sequence ", Quoted(key.id),
        " overlapped on different connections, so their order is unknown; start the sequence "
        "again, and wait for each answer or give each step its sequence_position"));
  }
  if (order == StepOrder::kShuffled) {
    return absl::AbortedError(absl::StrCat(
        "steps of sequence ", Quoted(key.id),
        " overlapped as the connection opened, when gRPC sends calls in any order, so none has "
        "run; start the sequence again, and next time first wait for one answer, such as that of "
        "is_server_ready, or use a stream"));
  }
  return absl::AbortedError(absl::StrCat(
      "an earlier call on this connection ended before its request was read, so this step has not "
      "run; send it again if all earlier steps of sequence ",
      Quoted(key.id), " have succeeded, or else start the sequence again, with sequence_start"));
}

absl::Status BehindRefusalError(const SequenceKey& key, const Refusal& refusal) {
  const bool is_invalid = refusal.code == absl::StatusCode::kInvalidArgument;
  return {is_invalid ? refusal.code : absl::StatusCode::kAborted,
          absl::StrCat("an earlier request of sequence ", Quoted(key.id), " failed with ",
                       absl::StatusCodeToString(refusal.code), ", so this one has not run; ",
                       refusal.recovery == Recovery::kOnlyStart || is_invalid
                           ? ""
                           : "once all its requests are answered, send the failed one again, "
                             "unchanged, and then those after it, or else ",
                       "start the sequence again, with sequence_start")};
}

bool MeansSessionEnded(const absl::Status& status, const SessionName& name) {
  return absl::IsNotFound(status) || status == SessionClosedError(name) ||
         status == SessionExpiredError(name);
}

bool HasSharedStore(SessionStorage sessions) {
  return sessions.persister != nullptr && sessions.persister->is_shared();
}

}  // namespace

struct SequenceQueues::Step {
  // Frees the request, which may be large, and which no longer counts against the byte budget.
  void Fail(const absl::Status& why) {
    if (infer != nullptr) fingerprint = std::exchange(infer, nullptr)->Fingerprint();
    status = why;
  }

  // Returns whether the step was in flight before the client could know of the refusal.
  bool IsEarly(const Refusal& refusal) const { return began_at <= refusal.reported_at; }

  bool MayFollow(const Refusal& refusal) const {
    // Refuse a start that arrived after its own steps, or later steps would run without those.
    if (starts) return !(IsEarly(refusal) && refusal.may_be_shuffled && is_unary());
    if (IsEarly(refusal) || refusal.recovery == Recovery::kOnlyStart) return false;
    // A step that names its position cannot run while an earlier one is missing.
    return names_position || refusal.recovery == Recovery::kAnyStep ||
           refusal.fingerprint == (infer != nullptr ? infer->Fingerprint() : fingerprint);
  }

  bool is_unary() const { return error_reply.route == InferCall::Route::kUnary; }

  const SequenceKey key;
  const bool starts;
  const bool names_position;
  const TimePoint began_at;
  const ErrorReply error_reply;
  // The mailbox of the worker that received the step, which is also the one to run it.
  const std::shared_ptr<Mailbox> mailbox;
  // The request. It is null once the step has failed or started to run.
  std::shared_ptr<InferCall> infer;

  absl::Status status;
  // The request's fingerprint, set when the step fails.
  uint64_t fingerprint = 0;
  StepOrder order = StepOrder::kKnown;
  bool has_rechecked_refusal = false;
  bool is_behind_refusal = false;
};

void SequenceQueues::Add(std::shared_ptr<InferCall> infer, const absl::Status& admitted,
                         Worker& worker) {
  Call& call = infer->call();
  const auto step = std::make_shared<Step>(
      Step{.key = {call.owner(), std::string(infer->name().model), infer->sequence().id},
           .starts = infer->sequence().start,
           .names_position = infer->sequence().position.has_value(),
           .began_at = call.began_at(),
           .error_reply = infer->error_reply(),
           .mailbox = worker.mailbox()});
  step->infer = std::move(infer);
  if (!admitted.ok()) step->Fail(admitted);
  auto enqueue = [self = shared_from_this(), step](StepOrder order, Worker& own) {
    step->order = order;
    if (order != StepOrder::kKnown && order != StepOrder::kKnownIfAlone) {
      step->Fail(OrderError(step->key, order));
    }
    self->Enqueue(step, own);
  };
  call.TakeTurn({step->key.Hash(), step->starts, std::move(enqueue)}, worker);
}

void SequenceQueues::Enqueue(const StepPointer& step, Worker& worker) {
  MutexLock lock(mutex_);
  Sequence& sequence = sequences_[step->key];
  if (std::exchange(sequence.is_running, true)) {
    if (step->order == StepOrder::kKnownIfAlone && !step->names_position) {
      step->Fail(OrderError(step->key, step->order));
      step->order = StepOrder::kShuffled;
    }
    return sequence.waiting.push_back(step);
  }
  lock.Unlock();
  Run(step, worker);
}

void SequenceQueues::Run(const StepPointer& step, Worker& worker) {
  MutexLock lock(mutex_);
  const std::optional<Refusal> refusal = refusals_.Find(step->key);
  lock.Unlock();
  if (refusal && step->order != StepOrder::kShuffled && !step->MayFollow(*refusal)) {
    if (!step->IsEarly(*refusal) && HasSharedStore(backend_.sessions) &&
        !std::exchange(step->has_rechecked_refusal, true)) {
      return RecheckRefusal(step->key, refusal->serial, worker,
                            [this, step](Worker& own) { Run(step, own); });
    }
    step->is_behind_refusal = true;
    step->Fail(BehindRefusalError(step->key, *refusal));
  }
  if (!step->status.ok()) return Finish(step);
  step->infer->OnEnd(
      [self = shared_from_this(), step](const InferCall& infer, const absl::Status& status) {
        if (!status.ok()) step->fingerprint = infer.Fingerprint();
        step->status = status;
        self->Finish(step);
      });
  StepSequence(backend_, std::move(step->infer), worker);
}

void SequenceQueues::Finish(const StepPointer& step) {
  const bool has_failed = !step->status.ok();
  MutexLock lock(mutex_);
  const auto found = sequences_.find(step->key);
  Sequence& sequence = found->second;
  const bool is_new_refusal = RecordResult(*step);
  const bool starts_to_hold = is_new_refusal && sequence.held.empty();
  const bool is_held = has_failed && (starts_to_hold || !sequence.held.empty());
  if (is_held) {
    sequence.held.push_back(step);
    sequence.quiet_since = Clock::now();
  }
  StepPointer next;
  sequence.is_running = !sequence.waiting.empty();
  if (sequence.is_running) {
    next = std::move(sequence.waiting.front());
    sequence.waiting.pop_front();
  } else if (sequence.held.empty()) {
    sequences_.erase(found);
  }
  lock.Unlock();

  if (next != nullptr) {
    next->mailbox->Post([self = shared_from_this(), next](Worker& own) { self->Run(next, own); });
  }
  if (starts_to_hold) {
    // Do not delay the error of a call that was cancelled or timed out: its client knows that it
    // failed, and may retry at once.
    const bool is_awaited = step->error_reply.call.CheckWanted().ok();
    SendHeldErrors(step, is_awaited ? Clock::now() + kMaxErrorDelay : TimePoint::min());
  } else if (has_failed && !is_held) {
    RecheckRefusals(*step, /*is_new=*/false);
    step->error_reply.Send(step->status);
  }
}

bool SequenceQueues::RecordResult(const Step& step) {
  if (step.status.ok()) {
    refusals_.Clear(step.key);
    return false;
  }
  std::optional<Refusal> earlier = refusals_.Find(step.key);
  if (step.is_behind_refusal && !step.starts) {
    if (!earlier) return false;
    // This client does not wait for answers, so it may continue only by resending the failed step.
    if (earlier->recovery == Recovery::kAnyStep) earlier->recovery = Recovery::kSameStep;
    if (earlier->recovery == Recovery::kSameStepNext && earlier->fingerprint != step.fingerprint) {
      earlier->recovery = Recovery::kOnlyStart;
    }
    refusals_.Put(step.key, *earlier);
    return false;
  }
  Refusal refusal = {
      .recovery = Recovery::kSameStep,
      .code = step.status.code(),
      .may_be_shuffled = step.is_behind_refusal || step.order == StepOrder::kShuffled ||
                         absl::StrContains(step.status.message(), "must have sequence_start"),
      .fingerprint = step.fingerprint,
      .reported_at = TimePoint::max(),
      .serial = ++last_serial_};
  if (step.starts || step.order == StepOrder::kShuffled) {
    refusal.recovery = Recovery::kOnlyStart;
  } else if (step.order == StepOrder::kAfterLostCall) {
    refusal.recovery = Recovery::kSameStepNext;
  } else if (IsFaultOfRequest(step.status, step.error_reply.route) &&
             (!earlier || earlier->recovery == Recovery::kAnyStep)) {
    refusal.recovery = Recovery::kAnyStep;
  }
  refusals_.Put(step.key, refusal);
  return true;
}

void SequenceQueues::SendHeldErrors(const StepPointer& first, TimePoint at_the_latest) {
  MutexLock lock(mutex_);
  const auto found = sequences_.find(first->key);
  Sequence& sequence = found->second;
  const TimePoint now = Clock::now();
  const TimePoint due = std::min(sequence.quiet_since + kQuietBeforeError, at_the_latest);
  if (now < due) {
    lock.Unlock();
    const auto again = [self = shared_from_this(), first, at_the_latest] {
      self->SendHeldErrors(first, at_the_latest);
    };
    if (first->error_reply.call.RunLater(due - now, again)) return;
    lock.Lock();
  }
  std::optional<Refusal> refusal = refusals_.Find(first->key);
  if (refusal && refusal->reported_at == TimePoint::max()) {
    refusal->reported_at = now;
    refusals_.Put(first->key, *refusal);
  }
  const std::vector<StepPointer> held = std::exchange(sequence.held, {});
  if (!sequence.is_running) sequences_.erase(found);
  lock.Unlock();
  RecheckRefusals(*first, /*is_new=*/true);
  for (const StepPointer& step : held) step->error_reply.Send(step->status);
}

void SequenceQueues::RecheckRefusals(const Step& failed, bool is_new) {
  // No call waits for a recheck, so one could outlast a server that is shutting down.
  if (!failed.error_reply.call.server_is_ready()) return;
  const auto post = [&](const SequenceKey& rechecked, bool is_next) {
    mutex_.AssertHeld();
    const std::optional<Refusal> refusal = refusals_.Find(rechecked);
    // A refusal whose error is still held back is rechecked when that is sent.
    if (!refusal || refusal->reported_at == TimePoint::max()) return;
    is_rechecking_next_ |= is_next;
    failed.mailbox->Post(
        [self = shared_from_this(), rechecked, serial = refusal->serial, is_next](Worker& worker) {
          self->RecheckRefusal(rechecked, serial, worker, [self, is_next](Worker& /*worker*/) {
            const MutexLock lock(self->mutex_);
            if (is_next) self->is_rechecking_next_ = false;
          });
        });
  };
  const MutexLock lock(mutex_);
  if (is_new) post(failed.key, /*is_next=*/false);
  if (is_rechecking_next_) return;
  if (const std::optional<SequenceKey> next = refusals_.NextKey()) post(*next, /*is_next=*/true);
}

void SequenceQueues::RecheckRefusal(const SequenceKey& key, uint64_t serial, Worker& worker,
                                    std::function<void(Worker&)> done) {
  const auto kept = std::make_shared<const SequenceKey>(key);
  auto recheck = [this, self = shared_from_this(), kept, serial, done = std::move(done)](
                     const absl::StatusOr<const ServedSession*>& session, SessionContext& own) {
    MutexLock lock(mutex_);
    if (std::optional<Refusal> refusal = refusals_.Find(*kept);
        refusal && refusal->serial == serial) {
      if (MeansSessionEnded(session.status(), kept->name())) refusals_.Forget(*kept);
      // While the store is down, this replica's copy of the session may be stale.
      if (session.ok() && HasSharedStore(own.storage()) && own.persister()->is_up()) {
        const std::pair place((*session)->generation, (*session)->position);
        const bool has_moved =
            std::exchange(refusal->seen_position, place).value_or(place) != place;
        has_moved ? refusals_.Clear(*kept) : refusals_.Put(*kept, *refusal);
      }
    }
    lock.Unlock();
    done(own.worker());
  };
  SessionContext context(backend_.sessions, worker);
  WithSession(kept->name(), Access::kInspect, context, std::move(recheck));
}

}  // namespace gruve::open_inference
