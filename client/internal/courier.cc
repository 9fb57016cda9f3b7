#include "gruve/client/internal/courier.h"

#include <algorithm>
#include <condition_variable>
#include <cstdio>
#include <optional>
#include <utility>

#include "absl/strings/match.h"
#include "gruve/io/text.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

// Whether a checkpoint failed because the session has ended or been restarted, so that its old
// steps no longer matter.
bool HasNothingToSave(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsAborted(status) ||
         (absl::IsFailedPrecondition(status) &&
          !absl::StrContains(status.message(), ": its record "));
}

void ReportUnsaved(const Cursor& cursor, const absl::Status& cause) {
  const std::string line = absl::StrCat(
      "gruve: session ", Quoted(cursor.id), " of model ", Quoted(cursor.model), " is at position ",
      cursor.position.load(), ", but may be saved only up to ", cursor.durable.load(), ": ",
      absl::IsCancelled(cause) ? "the client ended before a server confirmed a checkpoint"
                               : Printable(std::string(cause.message())),
      "\n");
  std::fputs(line.c_str(), stderr);
}

}  // namespace

Courier::Courier(std::string address, const Settings& options)
    : fleet_(std::move(address), options),
      retries_(std::make_shared<Agenda>([this](const std::vector<CursorPtr>& due) {
        for (const CursorPtr& cursor : due) Dispatch(cursor);
      })),
      checkpoints_(std::make_shared<Agenda>(
          [this](const std::vector<CursorPtr>& due) { Checkpoint(due); })) {}

absl::StatusOr<NamedTensors> Courier::Step(const CursorPtr& cursor, const NamedTensors& inputs) {
  struct {
    std::mutex mutex;
    std::condition_variable answered;
    std::optional<absl::StatusOr<NamedTensors>> result;
  } call;
  const auto done = [&call](absl::StatusOr<NamedTensors> result) {
    const std::lock_guard lock(call.mutex);
    call.result = std::move(result);
    call.answered.notify_one();
  };
  GRUVE_RETURN_IF_ERROR(CheckNotInCallback());
  GRUVE_RETURN_IF_ERROR(Begin(*cursor, &inputs, done));
  // The first try, which is nearly always the last, is made on the caller's own thread.
  if (const PackedStep* step = NextStep(*cursor)) {
    OnStepAnswer(cursor, cursor->errand.replica->pump->Step(cursor, *step));
  } else {
    Dispatch(cursor);
  }
  std::unique_lock lock(call.mutex);
  call.answered.wait(lock, [&] { return call.result.has_value(); });
  return std::move(call.result).value_or(ClientDestroyed());
}

absl::Status Courier::StepAsync(const CursorPtr& cursor, const NamedTensors& inputs,
                                StepCallback done) {
  if (!done) return Invalid("the step has no callback");
  GRUVE_RETURN_IF_ERROR(Begin(*cursor, &inputs, std::move(done)));
  cursor->errand.done_is_callback = true;
  Dispatch(cursor);
  return absl::OkStatus();
}

void Courier::StartCheckpoint(const CursorPtr& cursor,
                              const std::function<void(absl::Status)>& done) {
  absl::Status status = CheckNotInCallback();
  if (status.ok()) {
    status = Begin(*cursor, nullptr,
                   [done](const absl::StatusOr<NamedTensors>& result) { done(result.status()); });
  }
  if (!status.ok()) return done(status);
  Dispatch(cursor);
}

void Courier::StartFinalCheckpoint(const CursorPtr& cursor) {
  if (!cursor->Claim().ok()) return;
  const bool wanted = cursor->kept.bytes() > 0 && !cursor->unreachable;
  cursor->Release();
  const auto done = [this, cursor](const absl::StatusOr<NamedTensors>& result) {
    if (!result.ok() && !HasNothingToSave(result.status())) ReportUnsaved(*cursor, result.status());
    const std::lock_guard lock(final_mutex_);
    if (--final_checkpoints_ == 0) final_checkpoint_ended_.notify_all();
  };
  if (!wanted || !Begin(*cursor, nullptr, done).ok()) return;
  {
    const std::lock_guard lock(final_mutex_);
    ++final_checkpoints_;
  }
  Dispatch(cursor);
}

absl::Status Courier::CheckNotInCallback() const {
  if (callback_thread_ != std::this_thread::get_id()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "a step's callback cannot wait for an answer: use StepAsync");
}

void Courier::Settle(Cursor& cursor, const std::shared_ptr<Replica>& replica) {
  if (cursor.SetHome(replica)) ++failovers_;
}

void Courier::Stop() {
  // The other threads cannot end before they have run callbacks of their own.
  const bool wait = CheckNotInCallback().ok();
  if (wait) {
    // A resume_timeout of 0 must still leave time for one try.
    constexpr std::chrono::milliseconds kMinWait = std::chrono::seconds(2);
    std::unique_lock lock(final_mutex_);
    final_checkpoint_ended_.wait_for(
        lock, std::min(std::max(options_.resume_timeout, kMinWait), options_.timeout),
        [this] { return final_checkpoints_ == 0; });
  }
  stopping_ = true;
  fleet_.Stop(wait);
  retries_->Stop(wait);
  checkpoints_->Stop(wait);
}

absl::Status Courier::Begin(Cursor& cursor, const NamedTensors* inputs, StepCallback done) {
  GRUVE_RETURN_IF_ERROR(cursor.Claim());
  if (inputs != nullptr) {
    if (absl::Status status = cursor.step.Assign(cursor.model, *inputs); !status.ok()) {
      cursor.Release();
      return status;
    }
    cursor.step.start = cursor.position;
  }
  cursor.errand = {.has_step = inputs != nullptr,
                   .done = std::move(done),
                   .courier = shared_from_this(),
                   .replica = cursor.home(),
                   .deadline = Clock::now() + options_.timeout};
  Reroute(cursor);
  return absl::OkStatus();
}

const PackedStep* Courier::NextStep(Cursor& cursor) const {
  if (const std::optional<uint64_t> at = cursor.errand.replay_at) {
    if (const PackedStep* kept = cursor.kept.StartingAt(*at)) return kept;
    cursor.errand.replay_at.reset();
  }
  const bool has_room = cursor.kept.bytes() < options_.replay_bytes;
  return cursor.errand.has_step && has_room ? &cursor.step : nullptr;
}

void Courier::Reroute(Cursor& cursor) {
  Errand& errand = cursor.errand;
  // Only a store can give a session to another replica.
  if (!errand.replica->connection->down() || !cursor.stored || errand.pinned) return;
  const Replicas members = fleet_.Members().value_or(Replicas{errand.replica});
  errand.replica = Place(members, cursor.model, cursor.id);
  if (!errand.replica->connection->down()) return;
  errand.replica = *std::ranges::min_element(
      members, {}, [](const auto& replica) { return replica->connection->retry_at(); });
}

void Courier::RunCallback(const std::function<void()>& callback) {
  const std::lock_guard lock(callback_mutex_);
  callback_thread_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  callback();
  callback_thread_.store({}, std::memory_order_relaxed);
}

void Courier::Dispatch(const CursorPtr& cursor) {
  if (stopping_) return Finish(cursor, ClientDestroyed());
  Reroute(*cursor);
  bool taken = false;
  if (const PackedStep* step = NextStep(*cursor)) {
    const auto answered = [this](const CursorPtr& of, RowAnswer answer) {
      OnStepAnswer(of, std::move(answer));
    };
    // The errand's own hold on the pump ends with its answer, which can come before the call
    // returns.
    const std::shared_ptr<Pump> pump = cursor->errand.replica->pump;
    taken = pump->StepAsync(*step, {cursor, answered});
  } else if (cursor->errand.has_step || (cursor->stored && cursor->durable < cursor->position)) {
    taken = std::shared_ptr(checkpoints_)->Add(cursor, Clock::now());
  } else {
    return Finish(cursor, NamedTensors());
  }
  if (!taken) Finish(cursor, ClientDestroyed());
}

void Courier::DispatchAt(const CursorPtr& cursor, Clock::time_point due) {
  if (!std::shared_ptr(retries_)->Add(cursor, due)) Finish(cursor, ClientDestroyed());
}

void Courier::Finish(const CursorPtr& cursor, absl::StatusOr<NamedTensors> result) {
  Errand errand = std::move(cursor->errand);
  cursor->errand.done = nullptr;
  cursor->unreachable = !result.ok() && !absl::IsInvalidArgument(result.status()) &&
                        !absl::IsResourceExhausted(result.status());
  cursor->Release();
  if (!errand.done_is_callback) return errand.done(std::move(result));
  // What the callback owns goes with it, which may be the last Session.
  RunCallback([&] { std::exchange(errand.done, nullptr)(std::move(result)); });
}

}  // namespace gruve::internal
