#ifndef GRUVE_GRAPH_REQUESTER_H_
#define GRUVE_GRAPH_REQUESTER_H_

#include "absl/status/status.h"

namespace gruve {

// Whoever waits for some work.
class Requester {
 public:
  // CANCELLED or DEADLINE_EXCEEDED once nobody wants the answer. Safe from any thread.
  virtual absl::Status CheckWanted() const { return absl::OkStatus(); }

 protected:
  ~Requester() = default;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_REQUESTER_H_
