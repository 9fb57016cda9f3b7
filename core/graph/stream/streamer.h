// The interface that prepares the steps and the state of a model's sessions.

#ifndef GRUVE_GRAPH_STREAM_STREAMER_H_
#define GRUVE_GRAPH_STREAM_STREAMER_H_

#include <memory>
#include <span>
#include <string>

#include "gruve/graph/stream/step_runner.h"

namespace gruve {

// The name of the input, and of the piece of state, that give an audio model its sample rate.
inline constexpr char kSampleRateName[] = "sample_rate";

struct StreamState {
  std::shared_ptr<const StateFormat> format;
  Tensor bytes;
};

// Validated steps. They are ready to run once `tensors.outputs` has been set.
struct PreparedSteps {
  std::shared_ptr<const StepRunner> runner;
  StepTensors tensors;
};

// What Streamer::Prepare needs to know besides the inputs.
struct StepOptions {
  bool finishes = false;
  // The row to choose the runner for. See Streamer::RowKey.
  int64_t row = 0;
  // The state of that row's session, and its format. They may be null until it has a state.
  const StateFormat* format = nullptr;
  const std::byte* state = nullptr;
};

// It holds no stream's state. Thread-safe.
class Streamer {
 public:
  virtual ~Streamer() = default;

  // These are for a stream whose free axes all have size 1.
  virtual const StepRunner& default_runner() const = 0;
  const std::shared_ptr<const StateFormat>& default_format() const {
    return default_runner().state_format();
  }

  // Returns a state with the pieces that are given, and the initial values of the others.
  virtual absl::StatusOr<StreamState> BuildState(std::span<const NamedTensor> given) const = 0;
  // Works like BuildState for a session that starts again, and so keeps the sample rate of `old`
  // unless it is given another. Returns no state if the session needs none of its own.
  absl::StatusOr<StreamState> RestartState(std::span<const NamedTensor> given,
                                           const std::byte* old) const;
  // Returns 0 unless the model takes audio. `state` may be null.
  virtual int64_t SampleRateOf(const std::byte* /*state*/) const { return 0; }

  // `inputs` are the model's, other than state, each with an outermost axis of `row_count`.
  virtual absl::StatusOr<PreparedSteps> Prepare(std::span<const NamedTensor> inputs,
                                                int64_t row_count,
                                                const StepOptions& options) const = 0;
  // Rows of one step that have the same key get the same runner. Keys differ only if the values of
  // an input decide a shape, if sample rates differ, or if a finish has no inputs to show the shape
  // of a frame.
  virtual std::string RowKey(std::span<const NamedTensor> inputs,
                             const StepOptions& options) const = 0;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STREAMER_H_
