// Runs each sequence's steps one at a time, in order, and never skips a step.
//
// A Triton step may omit its position, so the session layer cannot tell that a step is missing.
// SequenceQueues remembers a refused step, and fails the later steps until it is sent again or the
// sequence starts afresh.

#ifndef GRUVE_API_OPEN_INFERENCE_SEQUENCE_QUEUES_H_
#define GRUVE_API_OPEN_INFERENCE_SEQUENCE_QUEUES_H_

#include <chrono>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <vector>

#include "gruve/api/common/handlers.h"
#include "gruve/api/open_inference/infer_call.h"
#include "gruve/api/open_inference/refusals.h"
#include "gruve/base/mutex.h"

namespace gruve::open_inference {

// Thread-safe. It must be owned by a shared_ptr.
class SequenceQueues : public std::enable_shared_from_this<SequenceQueues> {
 public:
  explicit SequenceQueues(const Backend& backend) : backend_(backend) {}

  // Queues a step of a sequence, and always answers it. If `admitted` is an error, the step fails
  // with that error in its turn.
  void Add(std::shared_ptr<InferCall> infer, const absl::Status& admitted, Worker& worker);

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
    TimePoint quiet_since;
  };

  void Enqueue(const StepPointer& step, Worker& worker);
  void Run(const StepPointer& step, Worker& worker);
  // Records the step's result, and lets the next one run. It also answers a step that has failed.
  void Finish(const StepPointer& step);
  // Returns whether the step's failure is a new refusal.
  bool RecordResult(const Step& step) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SendHeldErrors(const StepPointer& first, TimePoint at_the_latest);
  // Rechecks the refusal that `failed` has caused, if `is_new`, and that of one other sequence, so
  // that no refusal lasts much longer than its session.
  void RecheckRefusals(const Step& failed, bool is_new);
  // Drops the refusal if its session has ended, or has continued on another replica. It then calls
  // `done`, on any thread.
  void RecheckRefusal(const SequenceKey& key, uint64_t serial, Worker& worker,
                      std::function<void(Worker&)> done);

  const Backend& backend_;

  Mutex mutex_;
  std::map<SequenceKey, Sequence> sequences_ ABSL_GUARDED_BY(mutex_);
  Refusals refusals_ ABSL_GUARDED_BY(mutex_);
  uint64_t last_serial_ ABSL_GUARDED_BY(mutex_) = 0;
  bool is_rechecking_next_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace gruve::open_inference

#endif  // GRUVE_API_OPEN_INFERENCE_SEQUENCE_QUEUES_H_
