// The threads that serve requests. Each takes events from a transport, and itself runs the work
// that they bring, so a step is read, computed and answered on one thread.

#ifndef GRUVE_SERVING_WORKER_THREAD_H_
#define GRUVE_SERVING_WORKER_THREAD_H_

#include <functional>
#include <memory>
#include <thread>

#include "gruve/scheduler/scheduler.h"

namespace gruve {

// One thread's share of a transport's calls, such as a gRPC completion queue. Only its WorkerThread
// calls these functions, apart from Wake.
class EventSource {
 public:
  // Handles one event, blocking for it if `wait`. Returns false if there is none, or after Close.
  virtual bool HandleEvent(bool wait, Worker& worker) = 0;
  // Causes an event that calls Deliver on the worker's mailbox. It is called from any thread.
  virtual void Wake() = 0;
  // Returns the number of calls that clients have open.
  virtual int64_t open_calls() const = 0;
  // Tells the calls that the server has begun to drain, or to shut down.
  virtual void NoteDrain() = 0;
  // Cancels the calls whose clients have stopped reading replies.
  virtual void CancelStalledCalls(TimePoint now) = 0;
  // Returns whether nothing is under way any more, so that Close may be called.
  virtual bool CanClose() const = 0;
  virtual void Close() = 0;

 protected:
  ~EventSource() = default;
};

// Decides whether to poll for more requests before running one. Polling is how batches form, but it
// only adds delay while requests come one at a time. So it polls always if requests have overlapped
// recently, and otherwise only now and then.
class BatchPollPolicy {
 public:
  // Call it once for each request that finds no other waiting.
  bool ShouldPoll() { return ++lone_requests_ <= kInterval || lone_requests_ % kInterval == 0; }
  void NoteConcurrentRequest() { lone_requests_ = 0; }

 private:
  static constexpr unsigned kInterval = 32;

  unsigned lone_requests_ = 0;
};

// Ends the polling before a batch, so that one owner's work does not wait long for the events of
// another. Polling may take as long as the last batch did. Each request of the only owner with work
// extends that time, and the work of a further owner cuts it short.
class PollDeadline {
 public:
  static constexpr std::chrono::microseconds kMinInterval{250};

  PollDeadline(std::chrono::nanoseconds last_batch, const Worker& worker, TimePoint now);
  // Call it after each poll.
  bool HasPassed(TimePoint now);

 private:
  const Worker& worker_;
  const std::chrono::nanoseconds interval_;
  TimePoint end_;
  // The worker's counts at the last poll.
  int64_t requests_;
  int64_t owners_;
};

// A thread with its Worker. ServingCore creates and owns them.
class WorkerThread {
 public:
  // `source` must stay valid until Stop returns.
  WorkerThread(EventSource& source, BulkPool& bulk);

  // Runs `task` on the thread, unless that has stopped. Thread-safe.
  void Post(std::function<void(EventSource&)> task);
  // Blocks until every call has ended, and then ends the thread. The transport calls it once, when
  // it accepts no more calls.
  void Stop();

 private:
  void Run();
  void HandleReadyEvents(std::chrono::nanoseconds last_batch);
  bool AwaitEvent();

  EventSource& source_;
  // Only the thread uses these, apart from the worker's mailbox.
  Worker worker_;
  int quick_events_ = 0;
  bool stop_when_idle_ = false;

  std::thread thread_;
};

}  // namespace gruve

#endif  // GRUVE_SERVING_WORKER_THREAD_H_
