#ifndef GRUVE_CLIENT_INTERNAL_COURIER_H_
#define GRUVE_CLIENT_INTERNAL_COURIER_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "gruve/client/internal/agenda.h"
#include "gruve/client/internal/cursor.h"
#include "gruve/client/internal/fleet.h"

namespace gruve::internal {

// Sees each step and checkpoint through to its one answer: it sends again what was lost, moves a
// session to another replica, replays what that lacks, and holds a step back while the replay
// buffer is full. Safe from any thread.
//
// An errand is in one place at a time: a pump, one of the two agendas, or a call below. Each of
// those calls ends by passing it on, and may not touch it, or this object, after that.
class Courier : public std::enable_shared_from_this<Courier> {
 public:
  using CursorPtr = std::shared_ptr<Cursor>;

  Courier(std::string address, const Settings& options);

  Fleet& fleet() { return fleet_; }
  int64_t failovers() const { return failovers_; }
  int64_t replayed_steps() const { return replayed_steps_; }

  // As Session describes them.
  absl::StatusOr<NamedTensors> Step(const CursorPtr& cursor, const NamedTensors& inputs);
  absl::Status StepAsync(const CursorPtr& cursor, const NamedTensors& inputs, StepCallback done);
  // Calls `done` exactly once, perhaps before it returns.
  void StartCheckpoint(const CursorPtr& cursor, const std::function<void(absl::Status)>& done);
  // For a Session that is being destroyed: saves its kept steps in the background. It does nothing
  // during a step, or if the caller has just been told that the session is out of reach.
  void StartFinalCheckpoint(const CursorPtr& cursor);

  // An error on a thread that is running a callback, and so cannot wait for the library.
  absl::Status CheckNotInCallback() const;
  // Records that `replica` has answered for the session.
  void Settle(Cursor& cursor, const std::shared_ptr<Replica>& replica);
  // Gives final checkpoints up to resume_timeout, cancels every errand, and ends the threads. A
  // callback may call it, and then it does not wait.
  void Stop();

 private:
  absl::Status Begin(Cursor& cursor, const NamedTensors* inputs, StepCallback done);
  // The step to send now, or null if the errand needs a checkpoint.
  const PackedStep* NextStep(Cursor& cursor) const;
  // If the errand's replica is down, moves it to the best one that it may use.
  void Reroute(Cursor& cursor);
  void RunCallback(const std::function<void()>& callback);

  // These pass the errand on.
  void Dispatch(const CursorPtr& cursor);
  void OnStepAnswer(const CursorPtr& cursor, RowAnswer answer);
  void OnCheckpointAnswer(const CursorPtr& cursor, const RowAnswer& answer);
  void OnFailure(const CursorPtr& cursor, const RowAnswer& answer);
  void ReplayFrom(const CursorPtr& cursor, uint64_t position);
  void Retry(const CursorPtr& cursor, const absl::Status& cause, bool lost);
  void DispatchAt(const CursorPtr& cursor, Clock::time_point due);
  void Finish(const CursorPtr& cursor, absl::StatusOr<NamedTensors> result);

  // Asks for the checkpoints of many errands, in as few calls as it can.
  void Checkpoint(const std::vector<CursorPtr>& cursors);

  Fleet fleet_;
  const Settings& options_ = fleet_.options();
  // Apart, because a call for checkpoints blocks.
  const std::shared_ptr<Agenda> retries_;
  const std::shared_ptr<Agenda> checkpoints_;
  std::atomic<bool> stopping_ = false;

  std::mutex final_mutex_;
  std::condition_variable final_checkpoint_ended_;
  int64_t final_checkpoints_ = 0;

  std::mutex callback_mutex_;
  std::atomic<std::thread::id> callback_thread_;

  std::atomic<int64_t> failovers_ = 0;
  std::atomic<int64_t> replayed_steps_ = 0;
};

// What a Client's copies and Sessions own together.
struct ClientCore {
  ClientCore(std::string address, const Settings& options)
      : courier(std::make_shared<Courier>(std::move(address), options)) {}
  ClientCore(const ClientCore&) = delete;
  ClientCore& operator=(const ClientCore&) = delete;
  ~ClientCore() { courier->Stop(); }

  Fleet& fleet() const { return courier->fleet(); }

  const std::shared_ptr<Courier> courier;
};

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_COURIER_H_
