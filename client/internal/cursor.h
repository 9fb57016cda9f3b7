#ifndef GRUVE_CLIENT_INTERNAL_CURSOR_H_
#define GRUVE_CLIENT_INTERNAL_CURSOR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "gruve/client/internal/channel.h"
#include "gruve/client/internal/kept_steps.h"
#include "gruve/client/session.h"
#include "gruve/tensor/status.h"

namespace gruve::internal {

class Courier;
struct Replica;

// A step or a checkpoint that is under way, through however many tries.
struct Errand {
  // Without a step, it ends when the session is durable.
  bool has_step = false;
  StepCallback done;
  // `done` is the user's, and so runs in turn with other callbacks.
  bool done_is_callback = false;
  std::shared_ptr<Courier> courier;

  // Where it is being tried. Once `pinned`, that is the session's home.
  std::shared_ptr<Replica> replica;
  bool pinned = false;
  // While the replica is behind: the position that it has reached.
  std::optional<uint64_t> replay_at;

  // An answer was lost, so the step may have been taken, whatever later tries are told.
  bool in_doubt = false;

  Clock::time_point deadline;
  // Since when it has got nowhere, and since when the store has refused a checkpoint.
  std::optional<Clock::time_point> failing_since;
  std::optional<Clock::time_point> stalled_since;
};

// Where the client believes a session to stand. A Session shares it with its errand.
struct Cursor {
  // Whoever succeeds may change the other members, until it calls Release.
  absl::Status Claim() {
    if (!busy.exchange(true, std::memory_order_acquire)) return absl::OkStatus();
    return absl::FailedPreconditionError(
        absl::StrCat("session ", Quoted(id), " is still waiting for an answer"));
  }
  void Release() { busy.store(false, std::memory_order_release); }

  // Takes the session to be where `info` says, with nothing to replay.
  void MoveTo(const v1::SessionInfo& info) {
    generation = info.generation();
    position = info.position();
    durable = info.durable_position();
    stored = info.has_durable_position();
    kept.Clear();
    diverged = false;
  }

  // The replica that last answered for it.
  std::shared_ptr<Replica> home() const {
    const std::lock_guard lock(home_mutex_);
    return home_;
  }
  // Whether that is a change.
  bool SetHome(const std::shared_ptr<Replica>& replica) {
    const std::lock_guard lock(home_mutex_);
    return home_ != replica && std::exchange(home_, replica) != nullptr;
  }

  std::string model;
  std::string id;
  std::atomic<uint64_t> generation = 0;
  std::atomic<uint64_t> position = 0;
  std::atomic<uint64_t> durable = 0;
  std::atomic<bool> stored = false;
  std::atomic<bool> busy = false;

  // The step that was last asked for.
  PackedStep step;
  KeptSteps kept;
  // The server has refused them, having taken other inputs in their place.
  bool diverged = false;
  // Its last step or checkpoint ended with an error which says that the session is out of reach.
  bool unreachable = false;
  Errand errand;

 private:
  mutable std::mutex home_mutex_;
  std::shared_ptr<Replica> home_;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_CURSOR_H_
