// A completion queue and its calls, as the source of one worker thread's events.

#ifndef GRUVE_TRANSPORT_GRPC_CALL_QUEUE_H_
#define GRUVE_TRANSPORT_GRPC_CALL_QUEUE_H_

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grpcpp/alarm.h"
#include "gruve/transport/grpc/grpc_calls.h"
#include "gruve/transport/grpc/read_turns.h"

namespace gruve {

class CallQueue final : public EventSource, private Completion {
 public:
  explicit CallQueue(std::unique_ptr<grpc::ServerCompletionQueue> queue)
      : queue_(std::move(queue)) {}

  // Listens for calls of `endpoints`, on a new worker thread of `core`.
  void Start(std::vector<Endpoint> endpoints, ServingCore& core);
  // Call it once the server has shut down.
  void Stop() { thread_->Stop(); }
  // Thread-safe.
  void EndStalledUploads(TimePoint now);

 private:
  struct Event {
    Completion* completion;
    bool ok;
  };

  bool HandleEvent(bool wait, Worker& worker) override;
  void Wake() override;
  int64_t open_calls() const override { return std::ssize(calls_) - listening_calls_; }
  void NoteDrain() override;
  void CancelStalledCalls(TimePoint now) override;
  // No operation may start on a queue that has shut down, so the last call must end first.
  bool CanClose() const override { return calls_.empty(); }
  void Close() override;

  // This is the event that Wake causes.
  void Complete(bool /*ok*/, Worker& worker) override { worker.mailbox()->Deliver(worker); }

  int64_t MaxBytesPerReadTurn() const;
  void PostResume();
  std::optional<Event> TakeFromGrpc(bool wait);
  void CollectEvents();
  Event TakeInTurn();

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  grpc::Alarm alarm_;
  std::list<GrpcCall*> calls_;
  int64_t listening_calls_ = 0;
  const ServingCore* core_ = nullptr;
  WorkerThread* thread_ = nullptr;
  std::optional<ReadTurns> read_turns_;
  // Events that have been taken from gRPC, and their owners in the order of their turns.
  absl::flat_hash_map<Owner, std::deque<Event>> waiting_events_;
  std::deque<Owner> turns_;
  Owner last_turn_ = 0;
  // The time spent on events since the last CollectEvents.
  std::chrono::nanoseconds time_without_poll_{};
};

}  // namespace gruve

#endif  // GRUVE_TRANSPORT_GRPC_CALL_QUEUE_H_
