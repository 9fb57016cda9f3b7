// Runs each sequence's steps one at a time, in order, and never one without those before it.
//
// A Triton step has no position, so the session layer cannot tell that one is missing. Here a
// refused step is remembered, and the steps behind it fail until it is sent again or the sequence
// starts afresh.

#ifndef GRUVE_OPEN_INFERENCE_SEQUENCE_QUEUES_H_
#define GRUVE_OPEN_INFERENCE_SEQUENCE_QUEUES_H_

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "gruve/open_inference/exchange.h"
#include "gruve/open_inference/refusals.h"
#include "gruve/repository/repository.h"
#include "gruve/session/scheduler.h"

namespace gruve::open_inference {

// Thread-safe. It must be owned by a shared_ptr, and `models` must outlive its last step.
class SequenceQueues : public std::enable_shared_from_this<SequenceQueues> {
 public:
  explicit SequenceQueues(const Repository& models) : models_(models) {}

  // Takes a request that names a sequence, and sees that it is answered. Unless `admitted` is OK,
  // the request is refused with it, in its turn.
  void Add(std::shared_ptr<Exchange> exchange, const absl::Status& admitted, Worker& worker);

 private:
  using Clock = std::chrono::steady_clock;
  struct Step;
  using StepPointer = std::shared_ptr<Step>;

  // It exists only while it has steps to run or to answer.
  struct Sequence {
    bool is_running = false;
    std::list<StepPointer> waiting;
    // Steps that have failed, and whose errors are being held back.
    std::vector<StepPointer> held;
    // When the last of those failed.
    Clock::time_point quiet_since;
  };

  void Enqueue(const StepPointer& step, Worker& worker);
  void Run(const StepPointer& step, Worker& worker);
  // Records the step's result, and lets the next one run. It also answers a step that has failed.
  void Finish(const StepPointer& step);
  // With the mutex held. Returns whether the step's failure is a new refusal.
  bool RecordResult(const Step& step);
  void SendHeldErrors(const StepPointer& first, Clock::time_point at_the_latest);
  // Reviews the refusal that `failed` has caused, if `is_new`, and that of one other sequence, so
  // that none lasts much longer than its session.
  void ReviewSome(const Step& failed, bool is_new);
  // Looks at the session, and drops the refusal if that has ended or has gone on elsewhere. It then
  // calls `done`, on any thread.
  void Review(const SequenceKey& key, uint64_t serial, Worker& worker,
              std::function<void(Worker&)> done);

  const Repository& models_;

  std::mutex mutex_;
  std::map<SequenceKey, Sequence> sequences_;
  Refusals refusals_;
  uint64_t last_serial_ = 0;
  bool is_reviewing_next_ = false;
};

}  // namespace gruve::open_inference

#endif  // GRUVE_OPEN_INFERENCE_SEQUENCE_QUEUES_H_
