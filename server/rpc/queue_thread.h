#ifndef GRUVE_RPC_QUEUE_THREAD_H_
#define GRUVE_RPC_QUEUE_THREAD_H_

#include <chrono>
#include <functional>
#include <list>
#include <memory>
#include <thread>
#include <vector>

#include "grpcpp/alarm.h"
#include "gruve/rpc/grpc_calls.h"
#include "gruve/session/scheduler.h"

namespace gruve {

// A completion queue, and the thread that handles its events and runs the work that they bring.
class QueueThread {
 public:
  QueueThread(std::unique_ptr<grpc::ServerCompletionQueue> queue, SessionTable& sessions,
              BulkPool& bulk);

  // Once the server has started, or failed to; in that case without endpoints.
  void Start(std::vector<Endpoint> endpoints);
  // Has its thread visit each call. Thread-safe.
  void VisitCalls(std::function<void(OpenCall&)> visit);
  // Once the server has shut down. It returns when every call has ended.
  void Stop();

 private:
  void Serve();
  // Handles one event. False if none came by `deadline`, or the queue has shut down.
  bool HandleEvent(gpr_timespec deadline);
  void HandleReadyEvents(std::chrono::nanoseconds last_batch);
  bool AwaitEvent();
  void OnMail(bool ok, Worker& worker);

  const std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  Worker worker_;
  std::thread thread_;
  // It wakes the thread for its mailbox.
  grpc::Alarm bell_;
  MemberCompletion<QueueThread> mail_{this, &QueueThread::OnMail};

  // These belong to the thread.
  std::list<OpenCall*> calls_;
  int64_t listening_calls_ = 0;
  int quick_in_a_row_ = 0;
  bool stop_when_idle_ = false;
};

}  // namespace gruve

#endif  // GRUVE_RPC_QUEUE_THREAD_H_
