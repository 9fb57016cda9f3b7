#include "gruve/rpc/queue_thread.h"

#include <pthread.h>

#include <algorithm>
#include <chrono>

#include "gruve/rpc/loneliness.h"

namespace gruve {

QueueThread::QueueThread(std::unique_ptr<grpc::ServerCompletionQueue> queue, SessionTable& sessions,
                         BulkPool& bulk)
    : queue_(std::move(queue)), worker_(sessions, bulk) {}

void QueueThread::Start(std::vector<Endpoint> endpoints) {
  for (Endpoint& endpoint : endpoints) {
    endpoint.queue = queue_.get();
    endpoint.calls = &calls_;
    for (int call = 0; call < endpoint.method->calls_awaited; ++call) OpenCall::Listen(endpoint);
  }
  listening_calls_ = std::ssize(calls_);
  worker_.mailbox()->Listen(
      [this] { bell_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), mail_.tag()); });
  thread_ = std::thread([this] { Serve(); });
}

void QueueThread::VisitCalls(std::function<void(OpenCall&)> visit) {
  worker_.mailbox()->Post([this, own = &worker_, visit = std::move(visit)](Worker& runner) {
    // Another runs it only once this one has no calls.
    if (&runner != own) return;
    for (OpenCall* call : calls_) visit(*call);
  });
}

void QueueThread::Stop() {
  worker_.mailbox()->Post([this](Worker& /*worker*/) { stop_when_idle_ = true; });
  thread_.join();
}

// Takes every event that is ready before each batch, so batches grow with the load.
void QueueThread::Serve() {
  pthread_setname_np(pthread_self(), "gruve-worker");
  for (Loneliness loneliness; AwaitEvent();) {
    if (worker_.has_work() && !loneliness.ShouldLook()) worker_.RunAll();
    for (std::chrono::nanoseconds last_batch{}; worker_.has_work();) {
      const int64_t scheduled = worker_.scheduled_count();
      HandleReadyEvents(last_batch);
      if (worker_.scheduled_count() != scheduled) loneliness.FoundCompany();
      const auto start = std::chrono::steady_clock::now();
      worker_.RunNext();
      last_batch = std::chrono::steady_clock::now() - start;
    }
    // Nothing may be started on a queue that has shut down, so that waits for the last call.
    if (stop_when_idle_ && calls_.empty()) {
      stop_when_idle_ = false;
      worker_.mailbox()->StopListening();
      queue_->Shutdown();
    }
  }
}

// A poll attends to one socket, and brings no event if that had only part of a message, or room to
// write. Stopping there would leave a backlog in the sockets, where it can be neither seen nor
// refused. So it polls on, for as long as that is cheap beside the batches.
void QueueThread::HandleReadyEvents(std::chrono::nanoseconds last_batch) {
  // Under a flood, work must still get its turn.
  constexpr int kMaxPolls = 1024;
  constexpr std::chrono::microseconds kBatchTimeAPoll{50};
  const int64_t open_calls = std::ssize(calls_) - listening_calls_;
  const int64_t patience =
      std::max<int64_t>(0, std::min(last_batch / kBatchTimeAPoll, 3 * open_calls));
  for (int polls = 0, in_vain = 0; polls < kMaxPolls && in_vain <= patience; ++polls) {
    in_vain = HandleEvent(gpr_inf_past(GPR_CLOCK_MONOTONIC)) ? 0 : in_vain + 1;
  }
}

bool QueueThread::HandleEvent(gpr_timespec deadline) {
  void* tag = nullptr;
  bool ok = false;
  if (queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return false;
  static_cast<Completion*>(tag)->Complete(ok, worker_);
  return true;
}

// Waking a core that has gone to sleep takes as long as a step. So while requests follow their
// answers closely, as when a file is streamed, this watches for a moment before it sleeps.
bool QueueThread::AwaitEvent() {
  constexpr std::chrono::microseconds kMoment{200};
  // One request makes up to four events in quick succession by itself.
  constexpr int kQuickToWatch = 4;
  const auto start = std::chrono::steady_clock::now();
  const auto is_soon = [&] { return std::chrono::steady_clock::now() - start < kMoment; };
  while (quick_in_a_row_ >= kQuickToWatch && is_soon()) {
    if (HandleEvent(gpr_inf_past(GPR_CLOCK_MONOTONIC))) return true;
    std::this_thread::yield();
  }
  const bool handled = HandleEvent(gpr_inf_future(GPR_CLOCK_MONOTONIC));
  quick_in_a_row_ = is_soon() ? std::min(quick_in_a_row_ + 1, kQuickToWatch) : 0;
  return handled;
}

void QueueThread::OnMail(bool /*ok*/, Worker& worker) { worker.mailbox()->Deliver(worker); }

}  // namespace gruve
