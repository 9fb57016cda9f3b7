// One stream in this process, without a server.

#ifndef GRUVE_GRAPH_STREAM_OWNED_STREAM_H_
#define GRUVE_GRAPH_STREAM_OWNED_STREAM_H_

#include <span>
#include <vector>

#include "gruve/graph/model.h"

namespace gruve {

// It owns its state, and must not outlive its model. Only one thread may use it at a time. A step
// replaces the state and never writes to it, so a copy is an independent stream.
class OwnedStream {
 public:
  using Outputs = absl::StatusOr<NamedTensors>;

  // `streamer` must be for `model`. Pieces that `state` leaves out get their initial values.
  static absl::StatusOr<OwnedStream> Open(const Model& model, const Streamer& streamer,
                                          std::span<const NamedTensor> state = {});

  // `state` has no bytes if it is the initial one.
  OwnedStream(const Model& model, const Streamer& streamer, StreamState state, uint64_t position)
      : model_(&model), streamer_(&streamer), state_(std::move(state)), position_(position) {}

  // Makes a step fail if its inputs or its next state hold NaN or infinity, as a server's does.
  void RefuseNonFinite() { refuses_non_finite_ = true; }

  // `inputs` have no axis of rows, and a finish needs none. Returns the outputs that the step gave,
  // cut to their real frames. On an error, the stream is unchanged.
  Outputs Step(std::span<const NamedTensor> inputs, Workspace& workspace, bool finishes = false);

  // Steps distinct streams of one streamer in batches. Each of `inputs` has a first axis with a row
  // for each stream. Fails as a whole if the inputs fit no stream, and none has then changed.
  static absl::StatusOr<std::vector<Outputs>> StepAll(std::span<OwnedStream* const> streams,
                                                      std::span<const NamedTensor> inputs,
                                                      Workspace& workspace, bool finishes);

  const Model& model() const { return *model_; }
  const StateFormat& format() const { return *state_.format; }
  // Returns null while the stream has the initial state.
  const std::byte* state() const { return state_.bytes.data(); }
  uint64_t position() const { return position_; }

 private:
  class Batch;

  const Model* model_;
  const Streamer* streamer_;
  StreamState state_;
  uint64_t position_;
  bool refuses_non_finite_ = false;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_OWNED_STREAM_H_
