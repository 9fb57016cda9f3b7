#include "gruve/transport/grpc/call_queue.h"

namespace gruve {
namespace {

constexpr std::chrono::microseconds kEventTurnTime(150);

}  // namespace

void CallQueue::Start(std::vector<Endpoint> endpoints, ServingCore& core) {
  for (Endpoint& endpoint : endpoints) {
    endpoint.queue = queue_.get();
    endpoint.calls = &calls_;
    for (int call = 0; call < endpoint.method->listening_calls; ++call) GrpcCall::Listen(endpoint);
  }
  listening_calls_ = std::ssize(calls_);
  core_ = &core;
  thread_ = &core.StartWorker(*this);
  thread_->Post([this](EventSource& /*self*/) {
    read_turns_.emplace(MaxBytesPerReadTurn(), [this] { PostResume(); });
  });
}

// Short turns slow large messages by about 3%, so they are only for sharing among owners.
int64_t CallQueue::MaxBytesPerReadTurn() const {
  return core_->has_several_owners() ? 64 << 10 : 512 << 10;
}

// The task is an event, so gRPC returns to the worker before that socket is read again.
void CallQueue::PostResume() {
  thread_->Post([this](EventSource& /*self*/) {
    if (!read_turns_) return;
    read_turns_->set_max_bytes(MaxBytesPerReadTurn());
    read_turns_->Resume();
  });
}

void CallQueue::EndStalledUploads(TimePoint now) {
  thread_->Post([this, now](EventSource& /*self*/) {
    for (GrpcCall* call : calls_) call->EndIfUploadStalled(now);
  });
}

// gRPC gives events in order of arrival, and polls no socket while it has any. One owner's events
// can cause each other without end. So after a spell of events, this empties gRPC's queue, and the
// owners of those events take turns. That has a cost, so a server with one owner does without it.
bool CallQueue::HandleEvent(bool wait, Worker& worker) {
  if (time_without_poll_ >= kEventTurnTime) CollectEvents();
  const std::optional<Event> event = turns_.empty() ? TakeFromGrpc(wait) : TakeInTurn();
  if (!event) return false;
  const bool is_timed = core_->has_several_owners();
  const TimePoint start = is_timed ? std::chrono::steady_clock::now() : TimePoint();
  event->completion->Complete(event->ok, worker);
  if (is_timed) time_without_poll_ += std::chrono::steady_clock::now() - start;
  return true;
}

std::optional<CallQueue::Event> CallQueue::TakeFromGrpc(bool wait) {
  const gpr_timespec deadline = (wait ? gpr_inf_future : gpr_inf_past)(GPR_CLOCK_MONOTONIC);
  void* tag = nullptr;
  bool ok = false;
  if (queue_->AsyncNext(&tag, &ok, deadline) != grpc::CompletionQueue::GOT_EVENT) return {};
  return Event{static_cast<Completion*>(tag), ok};
}

void CallQueue::CollectEvents() {
  time_without_poll_ = {};
  const TimePoint end = std::chrono::steady_clock::now() + kEventTurnTime;
  // After it has queued an event, gRPC skips one poll. So only the second miss proves anything.
  for (int misses = 0; misses < 2;) {
    const std::optional<Event> event = TakeFromGrpc(/*wait=*/false);
    misses = event ? 0 : misses + 1;
    if (!event) continue;
    const Owner owner = event->completion->event_owner();
    std::deque<Event>& events = waiting_events_[owner];
    if (events.empty()) turns_.push_back(owner);
    events.push_back(*event);
    if (std::chrono::steady_clock::now() >= end) break;
  }
}

CallQueue::Event CallQueue::TakeInTurn() {
  // The last turn ends only now, so that owners who have come meanwhile are ahead of its owner.
  if (turns_.front() == last_turn_) {
    turns_.pop_front();
    turns_.push_back(last_turn_);
  }
  last_turn_ = turns_.front();
  std::deque<Event>& events = waiting_events_[last_turn_];
  const Event event = events.front();
  events.pop_front();
  if (events.empty()) {
    waiting_events_.erase(last_turn_);
    turns_.pop_front();
  }
  return event;
}

void CallQueue::Wake() {
  alarm_.Set(queue_.get(), gpr_inf_past(GPR_CLOCK_MONOTONIC), static_cast<Completion*>(this));
}

void CallQueue::Close() {
  // The thread takes no more tasks, so nothing could resume a socket.
  read_turns_.reset();
  queue_->Shutdown();
}

void CallQueue::NoteDrain() {
  for (GrpcCall* call : calls_) call->NoteDrain();
}

void CallQueue::CancelStalledCalls(TimePoint now) {
  for (GrpcCall* call : calls_) call->CancelIfStalled(now);
}

}  // namespace gruve
