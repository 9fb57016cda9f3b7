#ifndef GRUVE_SESSION_INFER_WORK_H_
#define GRUVE_SESSION_INFER_WORK_H_

#include <functional>

#include "gruve/graph/inference.h"
#include "gruve/session/scheduler.h"

namespace gruve {

// Runs `inference` in a batch with those like it, and then calls `done` on whichever thread ran it.
// Whatever `inference` borrows must last until then, as must `requester` and `counters`. With a
// requester it is subject to the limits on work, and is dropped if that goes. It counts the times
// and the batch, and leaves it to the caller to count the request.
void ScheduleInference(Inference inference, std::function<void(const absl::Status&)> done,
                       Worker& worker, const Requester* requester = nullptr,
                       ModelCounters* counters = nullptr);

}  // namespace gruve

#endif  // GRUVE_SESSION_INFER_WORK_H_
