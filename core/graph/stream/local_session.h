// One stream in this process, without a server.

#ifndef GRUVE_GRAPH_STREAM_LOCAL_SESSION_H_
#define GRUVE_GRAPH_STREAM_LOCAL_SESSION_H_

#include <span>

#include "gruve/graph/model.h"

namespace gruve {

// It owns its state, and must not outlive its model. Only one thread may use it at a time.
class LocalSession {
 public:
  // `streamer` must be for `model`. Pieces that `state` leaves out get their initial values.
  static absl::StatusOr<LocalSession> Open(const Model& model, const Streamer& streamer,
                                           std::span<const NamedTensor> state = {});

  // `inputs` have no axis of rows, and a finish needs none. Returns the outputs that the step gave,
  // cut to their real frames. On an error, the session is unchanged.
  absl::StatusOr<NamedTensors> Step(std::span<const NamedTensor> inputs, Workspace& workspace,
                                    bool finishes = false);

 private:
  LocalSession(const Model& model, const Streamer& streamer)
      : model_(&model), streamer_(&streamer) {}

  const Model* model_;
  const Streamer* streamer_;
  // It is empty until the first step, if no state was given.
  StreamState state_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_LOCAL_SESSION_H_
