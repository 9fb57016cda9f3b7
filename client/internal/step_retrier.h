// Retries each step and checkpoint until it has exactly one result.

#ifndef GRUVE_CLIENT_INTERNAL_STEP_RETRIER_H_
#define GRUVE_CLIENT_INTERNAL_STEP_RETRIER_H_

#include <atomic>
#include <cstdint>
#include <future>
#include <memory>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "gruve/base/mutex.h"
#include "gruve/client/internal/replica_set.h"
#include "gruve/client/internal/step_batcher.h"
#include "gruve/client/internal/timer_queue.h"

namespace gruve::internal {

// Repeats failed attempts as RetryPolicy decides, replays the steps that a replica lacks, and holds
// a step back while its session's replay buffer is full. Safe from any thread.
//
// A pending operation is in one place at a time: in a ReplicaStream, in one of the two timer
// queues, or in one of the functions that pass it on.
class StepRetrier {
 public:
  // `replicas` must outlive this object.
  explicit StepRetrier(ReplicaSet& replicas);
  // Gives final checkpoints up to resume_timeout, cancels all other operations, stops `replicas`
  // and joins the threads. It must not run inside a callback.
  ~StepRetrier();

  int64_t failovers() const { return failovers_; }
  int64_t replayed_steps() const { return replayed_steps_; }

  // These implement the members of Session. Null `inputs` stand for a finish.
  absl::StatusOr<NamedTensors> Step(const SessionPtr& session, const NamedTensors* inputs);
  absl::Status StepAsync(const SessionPtr& session, const NamedTensors* inputs, StepCallback done);
  std::future<absl::Status> StartCheckpoint(const SessionPtr& session);
  // Saves the steps of a Session that is being destroyed, in the background. Does nothing during a
  // step, or if `skip_final_checkpoint` is set.
  void StartFinalCheckpoint(const SessionPtr& session);

  // Fails on a thread that is running a user's callback, where waiting would deadlock.
  absl::Status CheckNotInCallback() const;
  // Sets the session's home, and counts a failover if it changed.
  void SetHome(ClientSession& session, const std::shared_ptr<Replica>& replica);

 private:
  // These claim the session. Begin alone starts a checkpoint.
  absl::Status Begin(ClientSession& session, StepCallback done);
  absl::Status BeginStep(ClientSession& session, const NamedTensors* inputs, StepCallback done);
  // Sends the pending step to a better replica than the session's home, if it may move there now.
  void ConsiderMove(ClientSession& session);
  // Returns the step to send now, or null if the operation needs a checkpoint.
  const PackedStep* NextStep(ClientSession& session) const;
  void RunCallback(absl::FunctionRef<void()> callback);

  // Each of these hands off the operation. Another thread may then finish it and destroy this
  // object, so the caller must not touch either afterwards.
  void Dispatch(const SessionPtr& session);
  void DispatchAt(const SessionPtr& session, Clock::time_point due);
  void OnStepAnswer(const SessionPtr& session, RowAnswer answer);
  void OnCheckpointAnswer(const SessionPtr& session, const RowAnswer& answer);
  void OnStoreDown(const SessionPtr& session, const absl::Status& cause);
  void OnFailure(const SessionPtr& session, Attempt attempt);
  void ReplayFrom(const SessionPtr& session, uint64_t position);
  void Finish(const SessionPtr& session, absl::StatusOr<NamedTensors> result);

  // Requests the checkpoints of many sessions, in as few calls as possible.
  void SendCheckpoints(const std::vector<SessionPtr>& sessions);

  ReplicaSet& replicas_;
  const Settings& options_ = replicas_.options();
  // Checkpoints have a thread of their own, because their calls block.
  TimerQueue retries_;
  TimerQueue checkpoints_;
  std::atomic<bool> stopping_ = false;

  Mutex final_mutex_;
  CondVar final_checkpoint_ended_;
  int64_t final_checkpoints_ ABSL_GUARDED_BY(final_mutex_) = 0;

  // It is held while a user's callback runs, so that callbacks run one at a time.
  Mutex callback_mutex_;
  std::atomic<std::thread::id> callback_thread_;

  std::atomic<int64_t> failovers_ = 0;
  std::atomic<int64_t> replayed_steps_ = 0;
};

// The state that a Client's copies and Sessions jointly own.
struct ClientCore {
  static std::shared_ptr<ClientCore> Create(std::string address, Settings options);

  ReplicaSet replicas;
  StepRetrier steps{replicas};
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_STEP_RETRIER_H_
