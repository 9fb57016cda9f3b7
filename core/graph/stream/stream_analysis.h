#ifndef GRUVE_GRAPH_STREAM_STREAM_ANALYSIS_H_
#define GRUVE_GRAPH_STREAM_STREAM_ANALYSIS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gruve/graph/hints.h"
#include "gruve/graph/stream/time_flow.h"

namespace gruve {

// How a model deals with time, as found when it loads.
struct StreamAnalysis {
  // One for each input, and for each of the model's own outputs; kNoTimeAxis where there is none.
  std::vector<int> input_axes;
  std::vector<int> output_axes;
  std::vector<StatePair> state;
  // The file takes one frame a call. Without a time axis, a call counts as a frame.
  bool one_frame = false;
  // By input, the first value of the state that does not start at zero.
  std::map<int, Tensor> initial_state;
  // Set if a step is one call of the graph on inputs of any shape. There are then no time axes.
  struct Call {
    // A length at which the graph runs, and the axis of each input that takes it, or kNoTimeAxis.
    int64_t sample_length = 1;
    std::vector<int> length_axes;
  };
  std::optional<Call> call;
  // Why it serves whole sequences only, or empty.
  std::string obstacle;
  // Whether an input that may or may not be state is among the obstacles.
  bool has_doubtful_state = false;
  std::vector<std::string> warnings;
  // The implicit state, if it streams.
  std::vector<Memory> memories;
  // By node, the axes that a Squeeze which names none drops from a long sequence. From a step of
  // one frame it would drop time too.
  std::map<int, Shape> squeezed_axes;

  // A file that takes one frame and has its own state is run just as it is, so it needs no proof.
  bool needs_proof() const { return !call && (!one_frame || state.empty()); }
  // For each input, the axis whose size may change from step to step, or kNoTimeAxis.
  const std::vector<int>& length_axes() const { return call ? call->length_axes : input_axes; }
  // The first value of state `input`, as a view of `shape` that allocates next to nothing.
  absl::StatusOr<Tensor> InitialState(const Graph& graph, int input, const Shape& shape) const;
  bool IsStateInput(int input) const;
  bool IsStateOutput(int output) const;
  // A step leaves out the state, unless the model has no other output, as a bare cell has not.
  bool IsStepOutput(int output) const;
};

// An error if the hints are wrong, or if the graph cannot run whatever its inputs. The model's own
// outputs are the first `output_count`.
absl::StatusOr<StreamAnalysis> FindTiming(const Graph& graph, int output_count,
                                          const ModelHints& hints, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STREAM_ANALYSIS_H_
