// Lets long work stop once its caller has gone.

#ifndef GRUVE_GRAPH_REQUESTER_H_
#define GRUVE_GRAPH_REQUESTER_H_

#include "absl/status/status.h"

namespace gruve {

// The party that waits for some work, such as an RPC.
class Requester {
 public:
  // Returns CANCELLED or DEADLINE_EXCEEDED once nobody wants the answer. Thread-safe.
  virtual absl::Status CheckWanted() const { return absl::OkStatus(); }

 protected:
  ~Requester() = default;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_REQUESTER_H_
