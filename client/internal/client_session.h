// The client's record of one session, and of the operation that is under way on it.

#ifndef GRUVE_CLIENT_INTERNAL_CLIENT_SESSION_H_
#define GRUVE_CLIENT_INTERNAL_CLIENT_SESSION_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "gruve/base/mutex.h"
#include "gruve/client/internal/replay_buffer.h"
#include "gruve/client/internal/retry.h"
#include "gruve/client/session.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {

// A step or a checkpoint that has begun, and may take many attempts.
struct PendingOperation {
  // False for a checkpoint, which ends when the session is durable.
  bool has_step = false;
  StepCallback done;
  // Whether `done` is a user's callback. Those run one at a time.
  bool done_is_callback = false;
  RetryPolicy retry;
  Clock::time_point deadline;
  // During a replay, the position that the replica has reached.
  std::optional<uint64_t> replay_at;
  // Whether on_replay_buffer_full has been called for this step.
  bool reported_full = false;
};

// A ClientSession is shared by its Session and by any queue that holds its pending operation.
//
// The atomic members and home() are safe from any thread. Only the caller that has claimed the
// session may change them, or use the other mutable members.
struct ClientSession {
  ClientSession(const v1::SessionInfo& info, std::shared_ptr<Replica> home)
      : model(info.model()), id(info.id()), home_(std::move(home)) {
    ResetTo(info);
  }

  // Fails if another operation has claimed the session and not yet released it.
  absl::Status Claim() {
    if (!busy_.exchange(true, std::memory_order_acquire)) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("session ", Quoted(id), " is still waiting for an answer"));
  }
  void Release() { busy_.store(false, std::memory_order_release); }

  // Adopts the server's generation and position, and empties the replay buffer.
  void ResetTo(const v1::SessionInfo& info) {
    generation = info.generation();
    position = info.position();
    durable = info.durable_position();
    stored = info.has_durable_position();
    replay_buffer.Clear();
    diverged = false;
  }

  // Returns the replica that last answered for the session.
  std::shared_ptr<Replica> home() const {
    const MutexLock lock(home_mutex_);
    return home_;
  }
  // Returns whether the home changed.
  bool SetHome(const std::shared_ptr<Replica>& replica) {
    const MutexLock lock(home_mutex_);
    if (home_ == replica) return false;
    home_ = replica;
    return true;
  }

  const std::string model;
  const std::string id;
  std::atomic<uint64_t> generation = 0;
  std::atomic<uint64_t> position = 0;
  // The position that is known to be in the state store, if the session is `stored` in one.
  std::atomic<uint64_t> durable = 0;
  std::atomic<bool> stored = false;

  // The newest step that the user has asked for.
  PackedStep step;
  ReplayBuffer replay_buffer;
  // Whether the server refused a replay, because another client has sent it other inputs.
  bool diverged = false;
  // Set if the last step or checkpoint failed with a code other than INVALID_ARGUMENT or
  // RESOURCE_EXHAUSTED. A successful Sync clears it.
  bool skip_final_checkpoint = false;
  PendingOperation pending;
  // When a step may next look for a better replica.
  Clock::time_point may_move_at = Clock::now() + Rebalancer::kInterval;

 private:
  std::atomic<bool> busy_ = false;
  mutable Mutex home_mutex_;
  std::shared_ptr<Replica> home_ ABSL_GUARDED_BY(home_mutex_);
};

using SessionPtr = std::shared_ptr<ClientSession>;

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CLIENT_SESSION_H_
