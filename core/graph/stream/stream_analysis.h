// Works out, when a model loads, whether it can stream, where its time axes are, and what its state
// is. Explicit state is an input that is fed back from an output. Implicit state is what a node
// must keep between steps although the file does not expose it.

#ifndef GRUVE_GRAPH_STREAM_STREAM_ANALYSIS_H_
#define GRUVE_GRAPH_STREAM_STREAM_ANALYSIS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "gruve/graph/hints.h"
#include "gruve/graph/stream/frame_schedule.h"
#include "gruve/graph/stream/time_flow.h"

namespace gruve {

// docs/streaming.md describes these.
enum class SessionKind : uint8_t { kFrames, kWindows, kCalls };

struct StreamAnalysis {
  // The time axis of each input, and of each of the model's own outputs, or kNoTimeAxis.
  std::vector<int> input_axes;
  std::vector<int> output_axes;
  // The explicit state.
  std::vector<StatePair> state;
  // State that only Infer feeds back. To a session, these are ordinary inputs and outputs.
  std::vector<StatePair> whole_state;
  // Whether the file takes one frame at a time. Without a time axis, a call counts as a frame.
  bool one_frame = false;
  // The first value of each state input that does not start at zero, by the index of the input.
  std::map<int, Tensor> initial_state;
  // Set if a step is one call of the graph on inputs of any shape. There are then no time axes.
  struct Call {
    // A length at which the graph runs, and the axis of each input that takes it, or kNoTimeAxis.
    int64_t sample_length = 1;
    std::vector<int> length_axes;
    // Values at which the graph runs, for each input whose values decide a shape or a branch.
    std::map<int, Tensor> sample_values;
    // The time axes of a whole run, if they are known. Steps are never cut along them.
    std::vector<int> whole_input_axes;
    std::vector<int> whole_output_axes;
  };
  std::optional<Call> call;
  // Set if the model streams as a block graph, and not as a step graph.
  std::optional<BlockSize> blocks;
  // Set for sessions of windows. The time axes are those of one window.
  struct Windows {
    int64_t frames = 1;
    int64_t hop = 1;
  };
  std::optional<Windows> windows;
  // Why the model cannot stream, or empty if it can.
  std::string obstacle;
  // Whether one obstacle is an input that might be either state or data.
  bool has_doubtful_state = false;
  std::vector<std::string> warnings;
  // The implicit state, in the order of the nodes. It is valid only if the model streams.
  std::vector<ImplicitState> implicit_state;
  // For each Squeeze node that names no axes, those that it drops from a long sequence. The step
  // graph names them, since the node would otherwise drop the time axis of a single frame too.
  std::map<int, Shape> squeezed_axes;

  SessionKind kind() const;
  bool has_time() const;
  // Whether a FrameRunner runs its steps, in which case it can run whole sequences too.
  bool has_step_graph() const { return !blocks && !windows; }
  // A file that takes one frame and has its own state is run just as it is, so it needs no proof.
  bool needs_proof() const { return !call && (!one_frame || state.empty()); }
  bool DecidesShape(int input) const { return call && call->sample_values.contains(input); }
  // For each input, the axis whose size may change from step to step, or kNoTimeAxis.
  const std::vector<int>& length_axes() const { return call ? call->length_axes : input_axes; }
  // Returns the first value of state `input`, broadcast to `shape` without a copy.
  absl::StatusOr<Tensor> InitialState(const Graph& graph, int input, const Shape& shape) const;
  bool IsStateInput(int input) const;
  bool IsStateOutput(int output) const;
  // A step returns no state outputs, unless the model has no others, as with a bare cell.
  bool IsStepOutput(int output) const;
};

// Analyses a graph for sessions of frames that a step graph runs, and finds its time axes and
// state. The model's own outputs are the first `output_count`. Returns an error only if the hints
// are wrong, or if the graph cannot run whatever its inputs.
absl::StatusOr<StreamAnalysis> AnalyzeFrameSessions(const Graph& graph, int output_count,
                                                    const ModelHints& hints,
                                                    PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STREAM_ANALYSIS_H_
