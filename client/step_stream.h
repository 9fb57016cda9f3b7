// Raw access to the Stream call, for programs that pack their own steps.

#ifndef GRUVE_CLIENT_STEP_STREAM_H_
#define GRUVE_CLIENT_STEP_STREAM_H_

#include <chrono>

#include "absl/status/statusor.h"
#include "gruve/v1/gruve.pb.h"

namespace gruve {

// One Stream call, as gruve.proto describes it, without batching or retries. It has no thread
// of its own: messages move while a caller waits in Receive. Destroying it ends the call.
class StepStream {
 public:
  virtual ~StepStream() = default;

  // Serialises `request` and returns at once, so the caller must limit the number of unanswered
  // requests. Receive reports any failure. Safe from any thread.
  virtual void Send(const v1::StreamRequest& request) = 0;

  // Returns true with the next response, or false at `deadline`, which is accurate to about a
  // millisecond. Once the call has ended, it always returns the error. For one thread at a time.
  virtual absl::StatusOr<bool> Receive(v1::StreamResponse& response,
                                       std::chrono::steady_clock::time_point deadline) = 0;

  // Ends the call, which wakes Receive. Safe from any thread.
  virtual void Cancel() = 0;
};

}  // namespace gruve

#endif  // GRUVE_CLIENT_STEP_STREAM_H_
