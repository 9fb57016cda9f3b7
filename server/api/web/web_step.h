// A step whose outputs are kept as tensors, for the WebSocket and for uploads of audio.

#ifndef GRUVE_API_WEB_WEB_STEP_H_
#define GRUVE_API_WEB_WEB_STEP_H_

#include <functional>
#include <string>
#include <vector>

#include "gruve/api/common/handlers.h"

namespace gruve::web {

struct WebStep {
  struct Session {
    std::string_view id;
    uint64_t generation = 0;
  };

  struct Result {
    // For each session.
    std::vector<NamedTensors> outputs;
    uint64_t position = 0;
    uint64_t durable_position = 0;
  };

  // Whatever these point to must stay valid until the step ends.
  std::string_view model;
  std::vector<Session> sessions;
  // That of all the sessions.
  uint64_t position = 0;
  // Each has a first axis with a row for each session.
  NamedTensors inputs;
  bool finishes = false;
  // Whether the outputs count against the caller's limit, until its answer is sent.
  bool reserves_outputs = true;
};

// Calls `done` once, on any thread. Its argument is the first error, if any session fails.
void StartWebStep(WebStep step, Caller& caller, SessionStorage storage, Worker& worker,
                  std::function<void(absl::StatusOr<WebStep::Result>)> done);

}  // namespace gruve::web

#endif  // GRUVE_API_WEB_WEB_STEP_H_
