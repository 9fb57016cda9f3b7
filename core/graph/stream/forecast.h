// Forecasts: a stream's own answers, fed back as its input.

#ifndef GRUVE_GRAPH_STREAM_FORECAST_H_
#define GRUVE_GRAPH_STREAM_FORECAST_H_

#include <span>
#include <string>

#include "gruve/graph/model.h"

namespace gruve {

inline constexpr int64_t kMaxForecastFrames = 1 << 16;

struct ForecastOptions {
  int64_t frames = 1;
  // The output that is fed back, and the input that it feeds. Either may be empty if there is only
  // one that could be meant.
  std::string output;
  std::string input;
  // If it is set, the forecast fails once the requester has gone. It is not owned.
  const Requester* requester = nullptr;
};

// A validated forecast. It owns a copy of the state, and must not outlive its model.
class Forecast {
 public:
  // `first` are the inputs of one frame, without an axis of rows. The first answer is that frame's.
  // `state` is null for a stream that has taken no step.
  static absl::StatusOr<Forecast> Prepare(const Model& model, const StateFormat& format,
                                          const std::byte* state,
                                          std::span<const NamedTensor> first,
                                          const ForecastOptions& options);

  // The step's outputs, each with a first axis that has an entry for each answer.
  struct Result {
    std::string name;
    DataType type;
    Shape shape;
  };
  const std::vector<Result>& results() const { return results_; }
  // Returns an estimate of the multiply-adds.
  double work() const { return steps_.runner->frame_work() * static_cast<double>(frames_); }

  // Fills `destinations`, which are packed and match results(). It may be called once.
  absl::Status Run(std::span<const Tensor> destinations, Workspace& workspace);

 private:
  absl::Status BindOutputs(const Model& model);
  absl::Status ChooseFeedback(const Model& model, const ForecastOptions& options);

  PreparedSteps steps_;
  int64_t frames_ = 0;
  Tensor state_;
  std::vector<Result> results_;
  // The index in the model of each of `results_`.
  std::vector<int> output_indices_;
  // Views of the step's tensors.
  Tensor fed_from_;
  Tensor fed_to_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_FORECAST_H_
