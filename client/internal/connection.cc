#include "gruve/client/internal/connection.h"

#include <algorithm>
#include <random>
#include <utility>

#include "grpc/health/v1/health.pb.h"
#include "gruve/client/internal/credentials.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {

using google::protobuf::MessageLite;

Connection::Connection(Endpoint endpoint, Settings options, bool has_rivals)
    : endpoint_(std::move(endpoint)),
      options_(std::move(options)),
      limits_{.timeout = options_.timeout,
              .silence = has_rivals ? options_.failover_timeout : std::chrono::milliseconds(0),
              .cancelled = &stopped_} {}

Attempt Connection::Try(const std::string& method, const MessageLite& request,
                        MessageLite& response) {
  const absl::StatusOr<std::shared_ptr<Channel>> channel = GetChannel();
  if (!channel.ok()) return {channel.status()};
  Attempt attempt = (*channel)->Call(method, request, response, limits_);
  if (RenewsToken(**channel, attempt.status)) return Try(method, request, response);
  if (attempt.fate == Attempt::Fate::kSilent || absl::IsDeadlineExceeded(attempt.status)) Forget();
  return attempt;
}

Attempt Connection::Call(const std::string& method, const MessageLite& request,
                         MessageLite& response) {
  Attempt attempt = Try(method, request, response);
  // A lost call says little: the server may be well, and its store away.
  if (attempt.fate == Attempt::Fate::kUnsent || attempt.fate == Attempt::Fate::kSilent) {
    NoteFailure(/*certain=*/true);
  } else if (attempt.status.ok()) {
    NoteAnswer();
  }
  return attempt;
}

Attempt Connection::CheckHealth() {
  using grpc::health::v1::HealthCheckResponse;
  HealthCheckResponse response;
  Attempt attempt = Try(kHealthMethod, grpc::health::v1::HealthCheckRequest(), response);
  if (attempt.status.ok() && response.status() != HealthCheckResponse::SERVING) {
    attempt = {absl::UnavailableError(absl::StrCat("the server at ", address(), " is not serving")),
               Attempt::Fate::kUnsent};
  }
  if (attempt.status.ok()) {
    NoteAnswer();
  } else {
    NoteFailure(/*certain=*/attempt.fate != Attempt::Fate::kLost);
  }
  return attempt;
}

absl::StatusOr<std::shared_ptr<Channel>> Connection::GetChannel() {
  const std::lock_guard lock(mutex_);
  if (!channel_ || channel_->HasFailed()) {
    GRUVE_ASSIGN_OR_RETURN(channel_, Channel::Create(endpoint_, options_));
  }
  return channel_;
}

void Connection::Forget() {
  const std::lock_guard lock(mutex_);
  channel_.reset();
}

bool Connection::RenewsToken(const Channel& channel, const absl::Status& status) {
  if (!absl::IsUnauthenticated(status)) return false;
  const absl::StatusOr<Credentials> now = Credentials::Read(options_);
  if (!now.ok() || now->token == channel.token()) return false;
  Forget();
  return true;
}

void Connection::NoteFailure(bool certain) {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (failures_ == 0) failing_since_ = now;
  failures_ = certain || failures_ > 0 ? kFailuresUntilDown : 1;
  retry_at_ = now + PauseAfter(now - failing_since_);
}

void Connection::NoteAnswer() {
  if (failures_.load(std::memory_order_relaxed) != 0) failures_ = 0;
}

Clock::time_point Connection::retry_at() const {
  const std::lock_guard lock(mutex_);
  return retry_at_;
}

Clock::duration PauseAfter(Clock::duration outage) {
  // Chance keeps clients apart.
  thread_local std::minstd_rand random(std::random_device{}());
  const Clock::duration longest =
      std::clamp<Clock::duration>(outage, std::chrono::milliseconds(5), std::chrono::seconds(1));
  return Clock::duration(
      std::uniform_int_distribution<Clock::rep>(longest.count() / 2, longest.count())(random));
}

}  // namespace gruve::internal
