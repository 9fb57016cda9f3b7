#include "gruve/client/internal/replica_stream.h"

#include <utility>

#include "gruve/proto/convert.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

// Returns whether a new stream may succeed where one ended with `status`.
bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) || absl::IsUnknown(status) ||
         absl::IsInternal(status);
}

}  // namespace

absl::Status ClientDestroyedError() {
  return absl::CancelledError("the client was destroyed before the answer came");
}

ReplicaStream::ReplicaStream(Connection& connection)
    : connection_(connection), batcher_(connection.limits().timeout) {}

RowAnswer ReplicaStream::Step(const SessionPtr& session, const PackedStep& step) {
  // With one struct to capture, the callback fits in a std::function without an allocation.
  struct {
    Waiter waiter;
    RowAnswer answer;
  } call;
  const auto done = [this, &call](const SessionPtr& /*session*/, RowAnswer answer) {
    call.answer = std::move(answer);
    MarkDone(call.waiter);
  };
  MutexLock lock(mutex_);
  batcher_.AddStep(step, {session, done}, NoteRequest());
  Flush();
  Await(lock, call.waiter);
  return std::move(call.answer);
}

bool ReplicaStream::StepAsync(const PackedStep& step, PendingMessage::Row row) {
  const MutexLock lock(mutex_);
  if (stopping_) return false;
  batcher_.AddStep(step, std::move(row), NoteRequest());
  Flush();
  if (!background_.joinable()) background_ = std::thread(&ReplicaStream::RunBackgroundThread, this);
  if (std::exchange(background_waiter_.done, false)) background_waiter_.wake.NotifyOne();
  return true;
}

Attempt ReplicaStream::Open(const v1::OpenSessionsRequest& request,
                            v1::OpenSessionsResponse& response) {
  // An oversized message would end the stream, and close the other sessions that are tied to it.
  if (const size_t bytes = request.ByteSizeLong(); bytes + 32 > kMaxMessageBytes) {
    return {TooLarge("the request takes ", bytes, " bytes, above the limit of ", kMaxMessageBytes)};
  }
  Waiter waiter;
  Attempt attempt;
  const auto opened = [&](Attempt result, const v1::OpenSessionsResponse& answer) {
    attempt = std::move(result);
    response = answer;
    MarkDone(waiter);
  };
  MutexLock lock(mutex_);
  batcher_.AddOpen(request, opened, NoteRequest());
  Flush();
  Await(lock, waiter);
  return attempt;
}

void ReplicaStream::Stop() {
  MutexLock lock(mutex_);
  stopping_ = true;
  if (stream_) stream_->Cancel();
  background_waiter_.wake.NotifyOne();
  lock.Unlock();
  if (background_.joinable()) background_.join();
}

Clock::time_point ReplicaStream::NoteRequest() {
  const Clock::time_point now = Clock::now();
  if (batcher_.empty()) silent_since_ = now;
  return now;
}

void ReplicaStream::Flush() {
  if (stream_ && !in_callbacks_) batcher_.Flush(*stream_);
}

void ReplicaStream::MarkDone(Waiter& waiter) {
  const MutexLock lock(mutex_);
  waiter.done = true;
  waiter.wake.NotifyOne();
}

void ReplicaStream::Await(MutexLock& lock, Waiter& waiter) {
  while (!waiter.done) {
    if (has_leader_) {
      const auto place = followers_.insert(followers_.end(), &waiter);
      waiter.wake.Wait(lock);
      followers_.erase(place);
    } else {
      has_leader_ = true;
      Lead();
      has_leader_ = false;
      if (batcher_.empty()) background_waiter_.done = true;
    }
  }
  // Pass the lead to the newest follower, which is the least likely to have its answer already.
  if (!has_leader_ && !followers_.empty()) followers_.back()->wake.NotifyOne();
}

void ReplicaStream::RunBackgroundThread() {
  MutexLock lock(mutex_);
  while (!stopping_ || !background_waiter_.done) {
    if (background_waiter_.done) background_waiter_.wake.Wait(lock);
    Await(lock, background_waiter_);
  }
}

void ReplicaStream::Lead() {
  if (stopping_) {
    FailMessages({ClientDestroyedError()});
  } else if (Clock::now() >= batcher_.deadline()) {
    OnDeadline();
  } else if (stream_) {
    Receive();
  } else {
    Connect();
  }
}

void ReplicaStream::Connect() {
  absl::StatusOr<std::shared_ptr<Channel>> channel = connection_.GetChannel();
  if (!channel.ok()) return OnBreak(channel.status());
  channel_ = *std::move(channel);
  stream_ = channel_->OpenStream();
  silent_since_ = heard_at_ = Clock::now();
  Flush();
}

void ReplicaStream::Receive() {
  const Clock::duration delay = connection_.limits().health_check_delay();
  const bool checks_health = delay.count() > 0 && silent_since_ + delay < batcher_.deadline();
  const Clock::time_point deadline = checks_health ? silent_since_ + delay : batcher_.deadline();
  StepStream& stream = *stream_;
  v1::StreamResponse response;
  mutex_.Unlock();
  const absl::StatusOr<bool> received = stream.Receive(response, deadline);
  mutex_.Lock();
  if (stopping_) return;
  if (!received.ok()) return OnBreak(received.status());
  if (!*received) return checks_health ? CheckHealth() : void();
  const absl::Status error =
      response.has_error() ? StatusFromProto(response.error()) : absl::OkStatus();
  // A whole message fails with UNAVAILABLE only when the server is shutting down.
  if (absl::IsUnavailable(error)) return OnBreak(error);

  silent_since_ = heard_at_ = Clock::now();
  connection_.NoteAnswer();
  // Take finds nothing if the message has already timed out.
  std::optional<PendingMessage> message = batcher_.Take(response.tag());
  // If the outputs would not fit in one response, the server has applied none of the steps.
  if (message && message->rows.size() > 1 && IsTooLarge(error)) {
    batcher_.AddHalves(*std::move(message), heard_at_);
    return Flush();
  }
  RunCallbacks([&] {
    if (message) message->Deliver(response);
    message.reset();
  });
}

void ReplicaStream::CheckHealth() {
  const Channel::Limits& limits = connection_.limits();
  mutex_.Unlock();
  const bool unresponsive = channel_->IsUnresponsive(limits);
  mutex_.Lock();
  silent_since_ = Clock::now();
  if (!unresponsive) return;
  OnBreak(NoAnswerError(connection_.address(), limits.failover_timeout), /*unresponsive=*/true);
}

void ReplicaStream::OnDeadline() {
  const Clock::time_point now = Clock::now();
  const auto timeout = connection_.limits().timeout;
  const absl::Status status = NoAnswerError(connection_.address(), timeout);
  FailMessages({status}, now);
  // Silence is the only sign of a half-open connection.
  if (stream_ && now - heard_at_ >= timeout) OnBreak(status, /*unresponsive=*/true);
}

void ReplicaStream::OnBreak(const absl::Status& cause, bool unresponsive) {
  const bool has_new_token = channel_ && connection_.RenewToken(*channel_, cause);
  stream_.reset();
  channel_.reset();
  if (unresponsive) connection_.ResetChannel();
  if (!has_new_token) {
    if (!unresponsive && !IsTransient(cause)) return FailMessages({cause});
    connection_.NoteFailure(/*certain=*/unresponsive);
  }
  FailMessages({absl::UnavailableError(cause.message()),
                unresponsive ? Attempt::Outcome::kUnresponsive : Attempt::Outcome::kLost});
}

void ReplicaStream::FailMessages(const Attempt& failure, Clock::time_point until) {
  std::vector<PendingMessage> messages = batcher_.TakeExpired(until);
  RunCallbacks([&] {
    for (PendingMessage& message : messages) message.Fail(failure);
    messages.clear();
  });
}

void ReplicaStream::RunCallbacks(absl::FunctionRef<void()> callbacks) {
  in_callbacks_ = true;
  mutex_.Unlock();
  callbacks();
  mutex_.Lock();
  in_callbacks_ = false;
  Flush();
}

}  // namespace gruve::internal
