#include "gruve/client/internal/pump.h"

#include <algorithm>
#include <utility>

#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

// Whether a new stream may fare better than one that ended with `status`.
bool IsPassing(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status) ||
         absl::IsInternal(status);
}

bool Always(const Parcel& /*parcel*/) { return true; }

}  // namespace

absl::Status ClientDestroyed() {
  return absl::CancelledError("the client was destroyed before the answer came");
}

Pump::Pump(std::shared_ptr<Connection> connection)
    : connection_(std::move(connection)), outbox_(connection_->limits().timeout) {}

RowAnswer Pump::Step(const std::shared_ptr<Cursor>& cursor, const PackedStep& step) {
  struct {
    Waiter waiter;
    RowAnswer answer;
  } call;
  const auto done = [this, &call](const std::shared_ptr<Cursor>& /*cursor*/, RowAnswer answer) {
    call.answer = std::move(answer);
    Finish(call.waiter);
  };
  Lock lock(mutex_);
  outbox_.AddStep(step, {cursor, done}, Prepare());
  Flush();
  Await(lock, call.waiter);
  return std::move(call.answer);
}

bool Pump::StepAsync(const PackedStep& step, Parcel::Row row) {
  const Lock lock(mutex_);
  if (stopping_) return false;
  outbox_.AddStep(step, std::move(row), Prepare());
  Flush();
  if (!background_.joinable()) {
    background_ = std::thread([self = shared_from_this()] { self->WaitInBackground(); });
  }
  if (std::exchange(background_waiter_.done, false)) background_waiter_.wake.notify_one();
  return true;
}

Attempt Pump::Open(const v1::OpenSessionsRequest& request, v1::OpenSessionsResponse& response) {
  // The server would end the stream, and with it other sessions.
  if (const size_t bytes = request.ByteSizeLong(); bytes + 32 > kMaxMessageBytes) {
    return {TooLarge("the request takes ", bytes, " bytes, above the limit of ", kMaxMessageBytes)};
  }
  Waiter waiter;
  Attempt attempt;
  const auto opened = [&](absl::StatusOr<v1::OpenSessionsResponse> result) {
    attempt.status = result.status();
    if (result.ok()) response = *std::move(result);
    Finish(waiter);
  };
  Lock lock(mutex_);
  outbox_.AddOpen(request, opened, Prepare());
  Flush();
  Await(lock, waiter);
  // A broken stream takes its sessions with it, so nothing is left in doubt.
  if (absl::IsUnavailable(attempt.status)) {
    attempt.fate = connection_->down() ? Attempt::Fate::kUnsent : Attempt::Fate::kLost;
  }
  return attempt;
}

void Pump::Stop(bool wait) {
  {
    const Lock lock(mutex_);
    stopping_ = true;
    if (stream_) stream_->Cancel();
    background_waiter_.wake.notify_one();
  }
  if (!background_.joinable()) return;
  if (wait && background_.get_id() != std::this_thread::get_id()) return background_.join();
  background_.detach();
}

Clock::time_point Pump::Prepare() {
  const Clock::time_point now = Clock::now();
  if (outbox_.empty()) quiet_since_ = now;
  return now;
}

void Pump::Flush() {
  if (stream_ && !in_callbacks_) outbox_.Flush(*stream_);
}

void Pump::Finish(Waiter& waiter) {
  const Lock lock(mutex_);
  waiter.done = true;
  waiter.wake.notify_one();
}

void Pump::Await(Lock& lock, Waiter& waiter) {
  while (!waiter.done) {
    if (leader_ == std::thread::id()) {
      leader_ = std::this_thread::get_id();
      Lead(lock);
      leader_ = {};
      if (outbox_.empty()) background_waiter_.done = true;
    } else {
      const auto place = followers_.insert(followers_.end(), &waiter);
      waiter.wake.wait(lock);
      followers_.erase(place);
    }
  }
  // The last to come is the least likely to have its answer already.
  if (leader_ == std::thread::id() && !followers_.empty()) followers_.back()->wake.notify_one();
}

void Pump::WaitInBackground() {
  Lock lock(mutex_);
  while (!stopping_ || !background_waiter_.done) {
    if (background_waiter_.done) background_waiter_.wake.wait(lock);
    Await(lock, background_waiter_);
  }
}

void Pump::Lead(Lock& lock) {
  if (stopping_) {
    FailIf(lock, ClientDestroyed(), /*lost=*/false, Always);
  } else if (Clock::now() >= outbox_.deadline()) {
    OnDeadline(lock);
  } else if (stream_) {
    Receive(lock);
  } else {
    Connect(lock);
  }
}

void Pump::Connect(Lock& lock) {
  absl::StatusOr<std::shared_ptr<Channel>> channel = connection_->GetChannel();
  if (!channel.ok()) return OnBreak(lock, channel.status());
  channel_ = *std::move(channel);
  stream_ = channel_->OpenStream();
  quiet_since_ = heard_at_ = Clock::now();
  Flush();
}

void Pump::Receive(Lock& lock) {
  v1::StreamResponse response;
  const Clock::duration quiet = connection_->limits().silence / Channel::kPartsOfSilence;
  const bool watching = quiet.count() > 0 && quiet_since_ + quiet < outbox_.deadline();
  const Clock::time_point deadline = watching ? quiet_since_ + quiet : outbox_.deadline();
  lock.unlock();
  const absl::StatusOr<bool> received = stream_->Receive(response, deadline);
  lock.lock();
  if (stopping_) return;
  if (!received.ok()) return OnBreak(lock, received.status());
  if (!*received) return watching ? OnQuiet(lock) : void();
  absl::Status refusal;
  if (response.has_error()) {
    refusal = StatusFromProto(response.error().code(), response.error().message());
  }
  // The server is stopping.
  if (absl::IsUnavailable(refusal)) return OnBreak(lock, refusal);

  quiet_since_ = heard_at_ = Clock::now();
  connection_->NoteAnswer();
  // Without a parcel, this is the late answer to one that was given up.
  std::optional<Parcel> parcel = outbox_.Take(response.tag());
  // Steps that each fit a reply may not fit one together. The refusal has changed nothing.
  if (parcel && parcel->rows.size() > 1 && absl::IsResourceExhausted(refusal) &&
      !IsOverload(refusal)) {
    outbox_.AddHalves(*std::move(parcel), heard_at_);
    return Flush();
  }
  RunCallbacks(lock, [&] {
    if (parcel) parcel->Deliver(response);
    parcel.reset();
  });
}

void Pump::OnQuiet(Lock& lock) {
  const Channel::Limits& limits = connection_->limits();
  lock.unlock();
  const bool silent = channel_->IsSilent(limits);
  lock.lock();
  quiet_since_ = Clock::now();
  if (!silent) return;
  OnBreak(lock, absl::UnavailableError(NoAnswer(connection_->address(), limits.silence).message()),
          /*silent=*/true);
}

void Pump::OnDeadline(Lock& lock) {
  const Clock::time_point now = Clock::now();
  const auto timeout = connection_->limits().timeout;
  const absl::Status status = NoAnswer(connection_->address(), timeout);
  FailIf(lock, status, /*lost=*/false,
         [&](const Parcel& parcel) { return parcel.deadline <= now; });
  // A peer that vanished without closing the connection shows only as silence.
  if (stream_ && now - heard_at_ >= timeout) {
    OnBreak(lock, absl::UnavailableError(status.message()), /*silent=*/true);
  }
}

void Pump::OnBreak(Lock& lock, const absl::Status& cause, bool silent) {
  const bool has_new_token = channel_ && connection_->RenewsToken(*channel_, cause);
  stream_.reset();
  channel_.reset();
  if (silent) connection_->Forget();
  if (!has_new_token) {
    if (!IsPassing(cause)) return FailIf(lock, cause, /*lost=*/false, Always);
    connection_->NoteFailure(/*certain=*/silent);
  }
  FailIf(lock, absl::UnavailableError(cause.message()), /*lost=*/true, Always);
}

void Pump::FailIf(Lock& lock, const absl::Status& status, bool lost,
                  const std::function<bool(const Parcel&)>& wanted) {
  std::vector<Parcel> parcels = outbox_.TakeIf(wanted);
  RunCallbacks(lock, [&] {
    for (Parcel& parcel : parcels) parcel.Fail(status, lost);
    parcels.clear();
  });
}

// Callbacks must also be destroyed without the lock, since they may own the last Session.
void Pump::RunCallbacks(Lock& lock, const std::function<void()>& callbacks) {
  in_callbacks_ = true;
  lock.unlock();
  callbacks();
  lock.lock();
  in_callbacks_ = false;
  Flush();
}

}  // namespace gruve::internal
