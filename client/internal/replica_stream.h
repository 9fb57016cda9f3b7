// The one Stream call that carries a client's steps to a replica.

#ifndef GRUVE_CLIENT_INTERNAL_REPLICA_STREAM_H_
#define GRUVE_CLIENT_INTERNAL_REPLICA_STREAM_H_

#include <list>
#include <memory>
#include <thread>

#include "absl/functional/function_ref.h"
#include "gruve/base/mutex.h"
#include "gruve/client/internal/connection.h"
#include "gruve/client/internal/step_batcher.h"

namespace gruve::internal {

// Makes one attempt at each step, and never retries. When the stream breaks, its unanswered steps
// fail as lost, and the next step opens a new stream. Safe from any thread.
//
// It uses the leader-follower pattern: threads that wait for an answer take turns as the leader,
// which reads the stream and runs the callbacks for all. So a lone caller sends and receives on its
// own thread. For asynchronous steps, a background thread joins the waiting threads.
class ReplicaStream {
 public:
  // `connection` must outlive this object.
  explicit ReplicaStream(Connection& connection);
  ~ReplicaStream() { Stop(); }

  RowAnswer Step(const SessionPtr& session, const PackedStep& step);
  // Returns false, and never calls `row.done`, once Stop has been called.
  bool StepAsync(const PackedStep& step, PendingMessage::Row row);
  // Opens sessions that close with this stream.
  Attempt Open(const v1::OpenSessionsRequest& request, v1::OpenSessionsResponse& response);

  // Cancels unanswered steps, and joins the background thread. A callback must not call it.
  void Stop();

 private:
  // A thread that waits for an answer. mutex_ guards `done`.
  struct Waiter {
    bool done = false;
    CondVar wake;
  };

  // Returns the current time, and resets silent_since_ if nothing is in flight.
  Clock::time_point NoteRequest() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Flush() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MarkDone(Waiter& waiter) ABSL_LOCKS_EXCLUDED(mutex_);
  // Leads or follows until `waiter` is done.
  void Await(MutexLock& lock, Waiter& waiter) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunBackgroundThread();

  // Only the leader calls these. They unlock to wait for the server or to run callbacks.
  void Lead() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Connect() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Receive() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void CheckHealth() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnDeadline() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void OnBreak(const absl::Status& cause, bool unresponsive = false)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  // Fails the messages whose deadline is at or before `until`.
  void FailMessages(const Attempt& failure, Clock::time_point until = Clock::time_point::max())
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunCallbacks(absl::FunctionRef<void()> callbacks) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  Connection& connection_;
  // The channel that stream_ is on. Only the leader uses it.
  std::shared_ptr<Channel> channel_;

  Mutex mutex_;
  StepBatcher batcher_ ABSL_GUARDED_BY(mutex_);
  // It is null while there is no call. Only the leader replaces it.
  std::unique_ptr<StepStream> stream_ ABSL_GUARDED_BY(mutex_);
  // When the stream last answered, or was opened.
  Clock::time_point heard_at_ ABSL_GUARDED_BY(mutex_);
  // When the replica last answered a step or a health check, or when the wait for it began.
  Clock::time_point silent_since_ ABSL_GUARDED_BY(mutex_);
  bool has_leader_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<Waiter*> followers_ ABSL_GUARDED_BY(mutex_);
  // While it is set, new steps are held back, so that those started by callbacks share messages.
  bool in_callbacks_ ABSL_GUARDED_BY(mutex_) = false;
  // Its `done` is true while the background thread is idle.
  Waiter background_waiter_ ABSL_GUARDED_BY(mutex_) = {.done = true};
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread background_;
};

absl::Status ClientDestroyedError();

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_REPLICA_STREAM_H_
