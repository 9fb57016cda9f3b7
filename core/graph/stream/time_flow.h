// The streaming proof, which shows that running a graph in steps gives the same answers as running
// it whole. It follows the time axis from the inputs through every node, using each node's AxisUse.

#ifndef GRUVE_GRAPH_STREAM_TIME_FLOW_H_
#define GRUVE_GRAPH_STREAM_TIME_FLOW_H_

#include <span>
#include <string>
#include <vector>

#include "gruve/graph/trace.h"

namespace gruve {

// How one value of a graph depends on time.
struct TimeDependence {
  // If all the inputs of a node have the first four kinds, its outputs get the greatest of them.
  enum class Kind : uint8_t {
    // It is the same for every step of a stream.
    kTimeless,
    // It comes from the last frames only, so a step gives its value for the stream so far.
    kSummary,
    // It comes from an explicit state input, so it depends on where a step starts.
    kFromState,
    // The time axis could not be followed into it, so the graph already has an obstacle.
    kLost,
    // It changes with the number of frames, as a count or an index does.
    kFromLength,
    // It has a frame for each input frame, and none depends on a later one.
    kFrames,
  };

  Kind kind = Kind::kTimeless;

  // For kFrames, `axis` has size outer × (lead + frames + trail) × inner. The lead frames are the
  // stream's own earlier ones. The trail frames are padding, which must be cut off again.
  int axis = 0;
  int64_t outer = 1;
  int64_t inner = 1;
  int64_t lead = 0;
  int64_t trail = 0;
  // Whether every index of `axis` holds the same elements, as in a broadcast.
  bool uniform = false;

  bool has_frames() const { return kind == Kind::kFrames; }
  bool is_merged() const { return outer != 1 || inner != 1; }
  bool is_padded() const { return lead != 0 || trail != 0; }
  int64_t AxisSize(int64_t frames) const { return outer * (lead + frames + trail) * inner; }

  friend bool operator==(const TimeDependence&, const TimeDependence&) = default;
};

// An input that is fed back from an output, by their indices.
struct StatePair {
  int input = 0;
  int output = 0;
};

// Something that a node must keep from one step to the next, and that the file does not expose.
struct ImplicitState {
  enum class Kind : uint8_t {
    kRecurrent,
    // The frames that take the place of the node's own leading padding.
    kPadding,
    // The frames that take the place of the constant that a Concat puts first.
    kPrefix,
  };

  Kind kind = Kind::kRecurrent;
  // An index into Graph::nodes.
  int node = 0;
  // For a recurrent node: an index into Recurrence::states.
  int state = 0;
  // For the other kinds: the time axis, how many frames are kept, and what they hold at first.
  int axis = 0;
  int64_t frames = 0;
  float fill = 0;

  friend bool operator==(const ImplicitState&, const ImplicitState&) = default;
};

// A state of a node that starts from `value`, which comes from an explicit state input.
struct ExplicitStart {
  // As in ImplicitState.
  int node = 0;
  int state = 0;
  ValueId value = kNoValue;
};

struct TimeFlow {
  // Indexed by ValueId.
  std::vector<TimeDependence> dependence;
  std::vector<ImplicitState> implicit_state;
  std::vector<ExplicitStart> explicit_starts;
  // Whether two inputs with frames are joined end to end.
  bool joins_sequences = false;
  // The first thing that keeps the graph from streaming, or empty.
  std::string obstacle;
  // Whether a recurrent node certainly runs along time. If the graph has explicit state, that node
  // must also start from it.
  bool reaches_recurrence = false;
};

// Only the first `output_count` outputs need to stream.
TimeFlow FollowTime(const Graph& graph, const TracePair& traces, std::span<const int> time_axes,
                    std::span<const StatePair> state, int output_count);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_TIME_FLOW_H_
