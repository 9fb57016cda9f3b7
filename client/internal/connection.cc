#include "gruve/client/internal/connection.h"

#include <algorithm>
#include <random>
#include <utility>

#include "grpc/health/v1/health.pb.h"
#include "gruve/client/internal/credentials.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {

using google::protobuf::MessageLite;

Connection::Connection(Endpoint endpoint, Settings options, bool can_fail_over)
    : endpoint_(std::move(endpoint)),
      options_(std::move(options)),
      limits_{.timeout = options_.timeout,
              .failover_timeout =
                  can_fail_over ? options_.failover_timeout : std::chrono::milliseconds(0),
              .cancelled = &stopped_} {}

Attempt Connection::CallWithCurrentToken(const std::string& method, const MessageLite& request,
                                         MessageLite& response) {
  const absl::StatusOr<std::shared_ptr<Channel>> channel = GetChannel();
  if (!channel.ok()) return {channel.status()};
  Attempt attempt = (*channel)->Call(method, request, response, limits_);
  if (RenewToken(**channel, attempt.status)) return CallWithCurrentToken(method, request, response);
  if (attempt.outcome == Attempt::Outcome::kUnresponsive ||
      absl::IsDeadlineExceeded(attempt.status))
    ResetChannel();
  return attempt;
}

Attempt Connection::Call(const std::string& method, const MessageLite& request,
                         MessageLite& response) {
  Attempt attempt = CallWithCurrentToken(method, request, response);
  // A lost call does not mark the replica as failing: a healthy server also returns UNAVAILABLE
  // when its store is down.
  if (attempt.outcome == Attempt::Outcome::kNotSent ||
      attempt.outcome == Attempt::Outcome::kUnresponsive) {
    NoteFailure(/*certain=*/true);
  } else if (attempt.status.ok()) {
    NoteAnswer();
  }
  return attempt;
}

Attempt Connection::CheckHealth() {
  using grpc::health::v1::HealthCheckResponse;
  HealthCheckResponse response;
  Attempt attempt =
      CallWithCurrentToken(kHealthMethod, grpc::health::v1::HealthCheckRequest(), response);
  if (attempt.status.ok() && response.status() != HealthCheckResponse::SERVING) {
    attempt = {absl::UnavailableError(absl::StrCat("the server at ", address(), " is not serving")),
               Attempt::Outcome::kNotSent};
  }
  if (attempt.status.ok()) {
    NoteAnswer();
  } else {
    NoteFailure(/*certain=*/attempt.outcome != Attempt::Outcome::kLost);
  }
  return attempt;
}

absl::StatusOr<std::shared_ptr<Channel>> Connection::GetChannel() {
  const MutexLock lock(mutex_);
  if (!channel_ || channel_->HasFailed()) {
    GRUVE_ASSIGN_OR_RETURN(channel_, Channel::Create(endpoint_, options_));
  }
  return channel_;
}

void Connection::ResetChannel() {
  const MutexLock lock(mutex_);
  channel_.reset();
}

bool Connection::RenewToken(const Channel& channel, const absl::Status& status) {
  if (!absl::IsUnauthenticated(status)) return false;
  const absl::StatusOr<Credentials> now = Credentials::Read(options_);
  if (!now.ok() || now->token == channel.token()) return false;
  ResetChannel();
  return true;
}

void Connection::NoteFailure(bool certain) {
  const MutexLock lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (failures_ == 0) failing_since_ = now;
  failures_ = certain || failures_ > 0 ? kFailuresUntilDown : 1;
  reconnect_at_ = now + BackoffDelay(now - failing_since_);
}

void Connection::NoteAnswer() {
  if (failures_.load(std::memory_order_relaxed) != 0) failures_ = 0;
}

Clock::time_point Connection::reconnect_at() const {
  const MutexLock lock(mutex_);
  return reconnect_at_;
}

Clock::duration BackoffDelay(Clock::duration outage) {
  // Jitter the back-off, so that clients do not all reconnect at once.
  thread_local std::minstd_rand random(std::random_device{}());
  const Clock::duration longest =
      std::clamp<Clock::duration>(outage, std::chrono::milliseconds(5), std::chrono::seconds(1));
  return Clock::duration(
      std::uniform_int_distribution<Clock::rep>(longest.count() / 2, longest.count())(random));
}

}  // namespace gruve::internal
