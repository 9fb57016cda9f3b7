#include "gruve/client/internal/retry.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <thread>
#include <utility>

#include "gruve/base/error_reasons.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {
namespace {

using Outcome = Attempt::Outcome;

bool Contains(const Replicas& replicas, const std::shared_ptr<Replica>& replica) {
  return std::ranges::find(replicas, replica) != replicas.end();
}

}  // namespace

RetryPolicy::RetryPolicy(ReplicaSet* replicas, std::shared_ptr<Replica> home,
                         Clock::duration retry_window)
    : replicas_(replicas), home_(std::move(home)), retry_window_(retry_window), replica_(home_) {}

Replicas RetryPolicy::Candidates() const {
  Replicas all = replicas_ != nullptr ? replicas_->Members().value_or(Replicas()) : Replicas();
  // DNS may no longer list home_.
  if (home_ && !Contains(all, home_)) all.push_back(home_);
  std::erase_if(all, [this](const std::shared_ptr<Replica>& replica) {
    return Contains(failed_this_round_, replica) || Contains(not_found_at_, replica);
  });
  return all;
}

const std::shared_ptr<Replica>& RetryPolicy::ChooseReplica(std::string_view model,
                                                           std::string_view id) {
  if (replica_ && !replica_->connection.down() && !Contains(failed_this_round_, replica_)) {
    return replica_;
  }
  // There are no candidates only if DNS has just dropped the last of them.
  if (const Replicas left = Candidates(); !left.empty()) replica_ = BestReplica(left, model, id);
  return replica_;
}

void RetryPolicy::TryMoveTo(std::shared_ptr<Replica> target) {
  replica_ = std::move(target);
  is_moving_ = true;
}

void RetryPolicy::CancelMove(const Attempt& failure) {
  in_doubt_ |= failure.outcome == Outcome::kLost || failure.outcome == Outcome::kUnresponsive;
  replica_ = home_;
  is_moving_ = false;
}

bool RetryPolicy::IsFinal(const Attempt& attempt) const {
  return attempt.outcome == Outcome::kAnswered &&
         (!absl::IsNotFound(attempt.status) || replica_ == home_);
}

std::optional<Clock::time_point> RetryPolicy::OnFailure(std::shared_ptr<Replica> replica,
                                                        const Attempt& attempt) {
  const Clock::time_point now = Clock::now();
  if (!failing_since_) failing_since_ = now;
  in_doubt_ |= attempt.outcome == Outcome::kLost || attempt.outcome == Outcome::kUnresponsive;
  if (attempt.outcome == Outcome::kAnswered) {
    not_found_at_.push_back(replica);
  } else {
    last_failure_ = attempt;
  }
  if (attempt.outcome == Outcome::kLost && !Contains(lost_once_, replica)) {
    lost_once_.push_back(std::move(replica));
    return now;
  }
  if (attempt.outcome != Outcome::kBusy) {
    failed_this_round_.push_back(std::move(replica));
    if (!Candidates().empty()) return now;
    replica_ = home_;
  }

  // The round has ended.
  const Clock::time_point give_up = *failing_since_ + retry_window_;
  if (now >= give_up) return std::nullopt;
  failed_this_round_.clear();
  // Requests that wait for a replica that is down wake together, and share one attempt to connect.
  const Connection& connection = replica_->connection;
  Clock::time_point due = connection.reconnect_at();
  if (!connection.down() || due <= now) due = now + BackoffDelay(now - *failing_since_);
  return std::min(due, give_up);
}

void RetryPolicy::OnProgress() {
  home_ = replica_;
  is_moving_ = false;
  failing_since_.reset();
  failed_this_round_.clear();
  lost_once_.clear();
}

Clock::time_point RetryPolicy::OnStoreDown() {
  failing_since_.reset();
  failed_this_round_.clear();
  const Clock::time_point now = Clock::now();
  if (!store_down_since_) store_down_since_ = now;
  return now + BackoffDelay(now - *store_down_since_);
}

RetryingCall::RetryingCall(ReplicaSet& replicas, std::string model, std::string id)
    : resolved_(replicas.Members().status()),
      policy_(&replicas, /*home=*/nullptr, /*retry_window=*/{}),
      model_(std::move(model)),
      id_(model_.empty() && id.empty() ? replicas.NextPlacementKey() : std::move(id)) {}

RetryingCall::RetryingCall(RetryPolicy policy, std::string model, std::string id)
    : policy_(std::move(policy)), model_(std::move(model)), id_(std::move(id)) {}

absl::Status RetryingCall::Run(const std::function<Attempt(Connection&)>& attempt) {
  GRUVE_RETURN_IF_ERROR(resolved_);
  const bool has_home = policy_.replica() != nullptr;
  absl::Status not_found;
  while (true) {
    const Attempt result = attempt(policy_.ChooseReplica(model_, id_)->connection);
    if (policy_.IsFinal(result)) return result.status;
    if (absl::IsNotFound(result.status) && !has_home) not_found = result.status;
    const std::optional<Clock::time_point> next = policy_.OnFailure(policy_.replica(), result);
    if (!next) break;
    std::this_thread::sleep_until(*next);
  }
  const absl::Status& failure = policy_.last_failure().status;
  if (not_found.ok()) return failure;
  if (failure.ok()) return not_found;
  return WithReason(ReasonOf(not_found), absl::NotFoundError(absl::StrCat(not_found.message(), "; ",
                                                                          failure.message())));
}

absl::Status RetryingCall::Call(const std::string& method,
                                const google::protobuf::MessageLite& request,
                                google::protobuf::MessageLite& response) {
  return Run([&](Connection& connection) { return connection.Call(method, request, response); });
}

absl::Status RetryingCall::RunRows(
    size_t count, const std::function<std::shared_ptr<Replica>(const Replicas&, size_t)>& place,
    const std::function<Attempt(const std::shared_ptr<Replica>&, Rows)>& attempt) {
  GRUVE_RETURN_IF_ERROR(resolved_);
  std::vector<size_t> pending(count);
  std::iota(pending.begin(), pending.end(), 0);
  while (!pending.empty()) {
    const Replicas candidates = policy_.Candidates();
    if (candidates.empty()) return policy_.last_failure().status;
    std::map<std::shared_ptr<Replica>, std::vector<size_t>> groups;
    for (const size_t row : std::exchange(pending, {})) {
      groups[place(candidates, row)].push_back(row);
    }
    for (const auto& [replica, rows] : groups) {
      const Attempt result = attempt(replica, rows);
      if (result.outcome == Outcome::kAnswered) {
        GRUVE_RETURN_IF_ERROR(result.status);
      } else {
        if (!policy_.OnFailure(replica, result)) return result.status;
        pending.insert(pending.end(), rows.begin(), rows.end());
      }
    }
  }
  return absl::OkStatus();
}

absl::Status ExplainOpenInDoubt(const absl::Status& status, bool in_doubt) {
  if (!in_doubt || !(absl::IsAlreadyExists(status) || absl::IsUnavailable(status))) return status;
  return {status.code(),
          absl::StrCat(status.message(),
                       "; an earlier attempt, whose answer was lost, may have opened it")};
}

bool IsClosedAlready(const absl::Status& error, bool in_doubt) {
  const std::string reason = ReasonOf(error);
  return in_doubt && (reason == kReasonSessionClosed || reason == kReasonSessionExpired);
}

}  // namespace gruve::internal
