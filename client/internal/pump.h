#ifndef GRUVE_CLIENT_INTERNAL_PUMP_H_
#define GRUVE_CLIENT_INTERNAL_PUMP_H_

#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "gruve/client/internal/connection.h"
#include "gruve/client/internal/outbox.h"

namespace gruve::internal {

// Carries steps to one replica over one stream. When that breaks it hands them back, and the next
// step starts another. Safe from any thread.
//
// Threads that wait for an answer take turns as the leader, which reads the stream for all. A lone
// caller thus sends and receives on its own thread. Steps that nobody waits for have a background
// thread wait on their behalf.
class Pump : public std::enable_shared_from_this<Pump> {
 public:
  explicit Pump(std::shared_ptr<Connection> connection);

  RowAnswer Step(const std::shared_ptr<Cursor>& cursor, const PackedStep& step);
  // False, without a call of `row.done`, once it is stopped.
  bool StepAsync(const PackedStep& step, Parcel::Row row);
  Attempt Open(const v1::OpenSessionsRequest& request, v1::OpenSessionsResponse& response);

  // Cancels unanswered steps, and ends the background thread. A callback may call it, but cannot
  // `wait` for that end.
  void Stop(bool wait);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Waiter {
    bool done = false;
    std::condition_variable wake;
  };

  // Notes that a parcel is coming, and returns the time.
  Clock::time_point Prepare();
  void Flush();
  void Finish(Waiter& waiter);
  void Await(Lock& lock, Waiter& waiter);
  void WaitInBackground();

  // The leader's work. Each lets go of the lock while it waits or runs callbacks.
  void Lead(Lock& lock);
  void Connect(Lock& lock);
  void Receive(Lock& lock);
  void OnQuiet(Lock& lock);
  void OnDeadline(Lock& lock);
  void OnBreak(Lock& lock, const absl::Status& cause, bool silent = false);
  void FailIf(Lock& lock, const absl::Status& status, bool lost,
              const std::function<bool(const Parcel&)>& wanted);
  void RunCallbacks(Lock& lock, const std::function<void()>& callbacks);

  const std::shared_ptr<Connection> connection_;

  std::mutex mutex_;
  Outbox outbox_;
  // Only the leader replaces it. Null while there is no call.
  std::unique_ptr<StepStream> stream_;
  // The one that the stream is on.
  std::shared_ptr<Channel> channel_;
  // When the stream last answered, or began.
  Clock::time_point heard_at_;
  // When the replica last showed life, or was first waited for.
  Clock::time_point quiet_since_;

  std::thread::id leader_;
  std::list<Waiter*> followers_;
  // The steps that callbacks start are held, so that they leave together.
  bool in_callbacks_ = false;

  std::thread background_;
  // Done while there is no call for the background thread.
  Waiter background_waiter_ = {.done = true};
  bool stopping_ = false;
};

// What a step gets if its Client goes first.
absl::Status ClientDestroyed();

}  // namespace gruve::internal

#endif  // GRUVE_CLIENT_INTERNAL_PUMP_H_
