// The client's one retry mechanism. RetryPolicy makes every decision on failover and back-off.
// RetryingCall follows it on the caller's thread, and StepRetrier follows it without blocking.

#ifndef GRUVE_CLIENT_INTERNAL_RETRY_H_
#define GRUVE_CLIENT_INTERNAL_RETRY_H_

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "gruve/client/internal/replica_set.h"

namespace gruve::internal {

// Decides where and when one request is tried next, and when to give up. Not thread-safe.
//
// Attempts come in rounds. A round tries each replica that the request may use, without waiting.
// A replica's first lost answer is retried there at once, since a connection that broke while idle
// fails only on its next use. A busy replica ends the round, so overload causes no failover. A
// back-off separates the rounds.
class RetryPolicy {
 public:
  RetryPolicy() = default;
  // The first attempt goes to `home`, the session's replica, or to BestReplica if `home` is null.
  // A null `replicas` disables failover. New rounds start for up to `retry_window` after the first
  // failure.
  RetryPolicy(ReplicaSet* replicas, std::shared_ptr<Replica> home, Clock::duration retry_window);

  // Returns the replicas that have not failed in this round.
  Replicas Candidates() const;
  // Returns the replica for the next attempt: the current one, unless it has failed or is down.
  const std::shared_ptr<Replica>& ChooseReplica(std::string_view model, std::string_view id);
  const std::shared_ptr<Replica>& replica() const { return replica_; }

  // Makes the first attempt go to `target`, to move the session there.
  void TryMoveTo(std::shared_ptr<Replica> target);
  // Returns whether replica() is such a target, and has not yet taken the session.
  bool is_moving() const { return is_moving_; }
  // Goes back to the session's home after any `failure` of a move.
  void CancelMove(const Attempt& failure);

  // Returns whether `attempt` at replica() ends the request. NOT_FOUND does so only at the
  // session's home, because the other replicas may not share its store.
  bool IsFinal(const Attempt& attempt) const;
  // Records an attempt that is not final. Returns the time for the next one, or nothing to give up.
  std::optional<Clock::time_point> OnFailure(std::shared_ptr<Replica> replica,
                                             const Attempt& attempt);
  // Records that replica() has the session, and is now its home. Restarts the retry window.
  void OnProgress();
  // Records that replica() cannot write a checkpoint, and returns the time for the next attempt.
  // This wait does not count against the retry window.
  Clock::time_point OnStoreDown();

  // Returns the last failure other than NOT_FOUND. Its status is OK if there has been none.
  const Attempt& last_failure() const { return last_failure_; }
  // Returns whether an unanswered attempt may have been applied.
  bool in_doubt() const { return in_doubt_; }

 private:
  ReplicaSet* replicas_ = nullptr;
  std::shared_ptr<Replica> home_;
  Clock::duration retry_window_{0};

  std::shared_ptr<Replica> replica_;
  Replicas failed_this_round_;
  Replicas lost_once_;
  // The replicas that answered NOT_FOUND. They are not asked again in later rounds.
  Replicas not_found_at_;
  std::optional<Clock::time_point> failing_since_;
  std::optional<Clock::time_point> store_down_since_;
  Attempt last_failure_;
  bool in_doubt_ = false;
  bool is_moving_ = false;
};

// Retries one blocking, idempotent call. Not thread-safe.
class RetryingCall {
 public:
  using Rows = std::span<const size_t>;

  // Makes one round of all replicas, in the order of their scores for `model` and `id`. Without
  // those, successive calls start at different replicas.
  explicit RetryingCall(ReplicaSet& replicas, std::string model = "", std::string id = "");
  // Follows `policy`, which must have a home.
  RetryingCall(RetryPolicy policy, std::string model, std::string id);

  // Calls `attempt` until its result is final, or the policy gives up.
  absl::Status Run(const std::function<Attempt(Connection&)>& attempt);
  // Like Run, where each attempt is one call of `method`.
  absl::Status Call(const std::string& method, const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response);
  // Groups the rows from 0 to `count` by the replica that `place` chooses, and calls `attempt` for
  // each group. The rows of a replica that fails are placed again, for one round.
  absl::Status RunRows(
      size_t count, const std::function<std::shared_ptr<Replica>(const Replicas&, size_t)>& place,
      const std::function<Attempt(const std::shared_ptr<Replica>&, Rows)>& attempt);

  const RetryPolicy& policy() const { return policy_; }

 private:
  // The result of resolving the client's address.
  absl::Status resolved_;
  RetryPolicy policy_;
  const std::string model_;
  const std::string id_;
};

// Returns `status`, the result of opening sessions. If `in_doubt`, its message also says that an
// earlier attempt may have opened them.
absl::Status ExplainOpenInDoubt(const absl::Status& status, bool in_doubt);

// Returns whether `error`, from closing a session, may mean that an attempt `in_doubt` closed it.
bool IsClosedAlready(const absl::Status& error, bool in_doubt);

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_RETRY_H_
