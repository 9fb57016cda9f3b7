#include "gruve/open_inference/sequence_queues.h"

#include <utility>

#include "absl/strings/match.h"
#include "gruve/base/error_reasons.h"
#include "gruve/open_inference/infer.h"
#include "gruve/session/session_control.h"

namespace gruve::open_inference {
namespace {

using Remedy = Refusal::Remedy;

// A step that was already on its way could pass for the refused one sent again, since silence
// repeats. So an error is held back until the sequence's steps have stopped arriving for a moment,
// and only what begins after it was sent counts as an answer to it.
constexpr std::chrono::milliseconds kQuietBeforeError(50);
constexpr std::chrono::milliseconds kMaxErrorDelay(500);

// Whether the request itself is wrong, so that sending it again would not help.
bool IsFaultOfRequest(const absl::Status& status, Exchange::Route route) {
  switch (status.code()) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kOutOfRange:
    case absl::StatusCode::kUnimplemented:
      return true;
    case absl::StatusCode::kResourceExhausted:
      // Behind a step that is too large, a stream's later steps can be long in arriving.
      return route == Exchange::Route::kUnary && ReasonOf(status) != kReasonOverloaded;
    default:
      return false;
  }
}

absl::Status OrderError(const SequenceKey& key, StepOrder order) {
  if (order == StepOrder::kUnnumbered) {
    return Unsupported("the server's build of gRPC does not tell in which order calls began; send ",
                       "the steps of sequence ", Quoted(key.id), " on a stream");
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
                       refusal.remedy == Remedy::kOnlyStart || is_invalid
                           ? ""
                           : "once all its requests are answered, send the failed one again, "
                             "unchanged, and then those after it, or else ",
                       "start the sequence again, with sequence_start")};
}

bool SaysEnded(const absl::Status& status, const SessionName& name) {
  return absl::IsNotFound(status) || status == SessionClosedError(name) ||
         status == SessionExpiredError(name);
}

bool HasSharedStore(const Worker& worker) {
  const Keeper* keeper = worker.sessions().keeper();
  return keeper != nullptr && keeper->is_shared();
}

}  // namespace

struct SequenceQueues::Step {
  // Frees the request, which may be large, and no longer counts against the limit on bytes.
  void Fail(const absl::Status& why) {
    if (exchange != nullptr) fingerprint = std::exchange(exchange, nullptr)->Fingerprint();
    status = why;
  }

  // Whether it was on its way before the client could know of the refusal.
  bool IsEarly(const Refusal& refusal) const { return began_at <= refusal.given_at; }

  bool MayFollow(const Refusal& refusal) const {
    // A start that has been overtaken by its own steps must not let the rest run without them.
    if (starts) return !(IsEarly(refusal) && refusal.may_be_shuffled && is_unary());
    if (IsEarly(refusal) || refusal.remedy == Remedy::kOnlyStart) return false;
    return refusal.remedy == Remedy::kAnyStep ||
           refusal.fingerprint == (exchange != nullptr ? exchange->Fingerprint() : fingerprint);
  }

  bool is_unary() const { return error_reply.route == Exchange::Route::kUnary; }

  const SequenceKey key;
  const bool starts;
  const Clock::time_point began_at;
  const ErrorReply error_reply;
  // Of the worker that received it, which is also the one to run it.
  const std::shared_ptr<Mailbox> mailbox;
  // Null once it has failed, or is running.
  std::shared_ptr<Exchange> exchange;

  absl::Status status;
  // Set once it has failed.
  uint64_t fingerprint = 0;
  StepOrder order = StepOrder::kKnown;
  bool has_reviewed_refusal = false;
  bool is_behind_refusal = false;
};

void SequenceQueues::Add(std::shared_ptr<Exchange> exchange, const absl::Status& admitted,
                         Worker& worker) {
  Call& call = exchange->call();
  const auto step = std::make_shared<Step>(
      Step{.key = {call.owner(), std::string(exchange->name().model), exchange->marks().id},
           .starts = exchange->marks().start,
           .began_at = call.began_at(),
           .error_reply = exchange->error_reply(),
           .mailbox = worker.mailbox()});
  step->exchange = std::move(exchange);
  if (!admitted.ok()) step->Fail(admitted);
  auto enqueue = [self = shared_from_this(), step](StepOrder order, Worker& own) {
    step->order = order;
    if (order != StepOrder::kKnown) step->Fail(OrderError(step->key, order));
    self->Enqueue(step, own);
  };
  call.TakeTurn({step->key.Hash(), step->starts, std::move(enqueue)}, worker);
}

void SequenceQueues::Enqueue(const StepPointer& step, Worker& worker) {
  std::unique_lock lock(mutex_);
  Sequence& sequence = sequences_[step->key];
  if (std::exchange(sequence.is_running, true)) return sequence.waiting.push_back(step);
  lock.unlock();
  Run(step, worker);
}

void SequenceQueues::Run(const StepPointer& step, Worker& worker) {
  std::unique_lock lock(mutex_);
  const std::optional<Refusal> refusal = refusals_.Find(step->key);
  lock.unlock();
  if (refusal && step->order != StepOrder::kShuffled && !step->MayFollow(*refusal)) {
    if (!step->IsEarly(*refusal) && HasSharedStore(worker) &&
        !std::exchange(step->has_reviewed_refusal, true)) {
      return Review(step->key, refusal->serial, worker,
                    [this, step](Worker& own) { Run(step, own); });
    }
    step->is_behind_refusal = true;
    step->Fail(BehindRefusalError(step->key, *refusal));
  }
  if (!step->status.ok()) return Finish(step);
  step->exchange->OnEnd(
      [self = shared_from_this(), step](const Exchange& exchange, const absl::Status& status) {
        if (!status.ok()) step->fingerprint = exchange.Fingerprint();
        step->status = status;
        self->Finish(step);
      });
  StepSequence(models_, std::move(step->exchange), worker);
}

void SequenceQueues::Finish(const StepPointer& step) {
  const bool has_failed = !step->status.ok();
  std::unique_lock lock(mutex_);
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
  lock.unlock();

  if (next != nullptr) {
    next->mailbox->Post([self = shared_from_this(), next](Worker& own) { self->Run(next, own); });
  }
  if (starts_to_hold) {
    // A client that has given up on the call knows already, and may send it again at once.
    const bool is_awaited = step->error_reply.call.CheckWanted().ok();
    SendHeldErrors(step, is_awaited ? Clock::now() + kMaxErrorDelay : Clock::time_point::min());
  } else if (has_failed && !is_held) {
    ReviewSome(*step, /*is_new=*/false);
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
    // This client does not wait for answers, so it cannot be left to go on with any step.
    if (earlier->remedy == Remedy::kAnyStep) earlier->remedy = Remedy::kSameStep;
    if (earlier->remedy == Remedy::kSameStepNext && earlier->fingerprint != step.fingerprint) {
      earlier->remedy = Remedy::kOnlyStart;
    }
    refusals_.Put(step.key, *earlier);
    return false;
  }
  Refusal refusal = {
      .remedy = Remedy::kSameStep,
      .code = step.status.code(),
      .may_be_shuffled = step.is_behind_refusal || step.order == StepOrder::kShuffled ||
                         absl::StrContains(step.status.message(), "must have sequence_start"),
      .fingerprint = step.fingerprint,
      .given_at = Clock::time_point::max(),
      .serial = ++last_serial_};
  if (step.starts || step.order == StepOrder::kShuffled) {
    refusal.remedy = Remedy::kOnlyStart;
  } else if (step.order == StepOrder::kAfterLostCall) {
    refusal.remedy = Remedy::kSameStepNext;
  } else if (IsFaultOfRequest(step.status, step.error_reply.route) &&
             (!earlier || earlier->remedy == Remedy::kAnyStep)) {
    refusal.remedy = Remedy::kAnyStep;
  }
  refusals_.Put(step.key, refusal);
  return true;
}

void SequenceQueues::SendHeldErrors(const StepPointer& first, Clock::time_point at_the_latest) {
  std::unique_lock lock(mutex_);
  const auto found = sequences_.find(first->key);
  Sequence& sequence = found->second;
  const Clock::time_point now = Clock::now();
  const Clock::time_point due = std::min(sequence.quiet_since + kQuietBeforeError, at_the_latest);
  if (now < due) {
    lock.unlock();
    const auto again = [self = shared_from_this(), first, at_the_latest] {
      self->SendHeldErrors(first, at_the_latest);
    };
    if (first->error_reply.call.RunLater(due - now, again)) return;
    lock.lock();
  }
  std::optional<Refusal> refusal = refusals_.Find(first->key);
  if (refusal && refusal->given_at == Clock::time_point::max()) {
    refusal->given_at = now;
    refusals_.Put(first->key, *refusal);
  }
  const std::vector<StepPointer> held = std::exchange(sequence.held, {});
  if (!sequence.is_running) sequences_.erase(found);
  lock.unlock();
  ReviewSome(*first, /*is_new=*/true);
  for (const StepPointer& step : held) step->error_reply.Send(step->status);
}

void SequenceQueues::ReviewSome(const Step& failed, bool is_new) {
  // No call waits for a review, so one could outlast a server that is shutting down.
  if (!failed.error_reply.call.server_is_ready()) return;
  const auto post = [&](const SequenceKey& reviewed, bool is_next) {
    const std::optional<Refusal> refusal = refusals_.Find(reviewed);
    // A refusal whose error is still held back is reviewed when that is sent.
    if (!refusal || refusal->given_at == Clock::time_point::max()) return;
    is_reviewing_next_ |= is_next;
    failed.mailbox->Post(
        [self = shared_from_this(), reviewed, serial = refusal->serial, is_next](Worker& worker) {
          self->Review(reviewed, serial, worker, [self, is_next](Worker& /*worker*/) {
            const std::lock_guard lock(self->mutex_);
            if (is_next) self->is_reviewing_next_ = false;
          });
        });
  };
  const std::lock_guard lock(mutex_);
  if (is_new) post(failed.key, /*is_next=*/false);
  if (is_reviewing_next_) return;
  if (const std::optional<SequenceKey> next = refusals_.NextKey()) post(*next, /*is_next=*/true);
}

void SequenceQueues::Review(const SequenceKey& key, uint64_t serial, Worker& worker,
                            std::function<void(Worker&)> done) {
  const auto kept = std::make_shared<const SequenceKey>(key);
  auto review = [this, self = shared_from_this(), kept, serial, done = std::move(done)](
                    const absl::StatusOr<const ServedSession*>& session, Worker& own) {
    std::unique_lock lock(mutex_);
    if (std::optional<Refusal> refusal = refusals_.Find(*kept);
        refusal && refusal->serial == serial) {
      if (SaysEnded(session.status(), kept->name())) refusals_.Forget(*kept);
      // While the store is down, this replica's copy of the session may be stale.
      if (session.ok() && HasSharedStore(own) && own.sessions().keeper()->is_up()) {
        const std::pair place((*session)->generation, (*session)->position);
        const bool has_moved = std::exchange(refusal->place, place).value_or(place) != place;
        has_moved ? refusals_.Clear(*kept) : refusals_.Put(*kept, *refusal);
      }
    }
    lock.unlock();
    done(own);
  };
  Errands errands(worker);
  WithSession(kept->name(), Access::kLook, errands, std::move(review));
}

}  // namespace gruve::open_inference
