// The streaming proof, which shows that running a graph in steps gives the same answers as running
// it whole. It follows the time axis from the inputs through every node, using each node's AxisUse.

#ifndef GRUVE_GRAPH_STREAM_TIME_FLOW_H_
#define GRUVE_GRAPH_STREAM_TIME_FLOW_H_

#include <span>
#include <string>
#include <vector>

#include "gruve/graph/stream/probe.h"
#include "gruve/graph/stream/time_tag.h"

namespace gruve {

// An input that is fed back from an output, by their indices.
struct StatePair {
  int input = 0;
  int output = 0;
};

// Something that a node must keep from one step to the next, and that the file does not expose.
struct Memory {
  enum class Kind : uint8_t {
    kHiddenState,
    // The frames that take the place of the node's own leading padding.
    kPadding,
    // The frames that take the place of the constant that a Concat puts first.
    kPrefix,
  };

  Kind kind = Kind::kHiddenState;
  // An index into Graph::nodes.
  int node = 0;
  // For a recurrent node: an index into Recurrence::states.
  int state = 0;
  // For the other kinds: the time axis, how many frames are kept, and what they hold at first.
  int axis = 0;
  int64_t frames = 0;
  float fill = 0;

  friend bool operator==(const Memory&, const Memory&) = default;
};

// A state of a node that starts from `value`, which comes from an explicit state input.
struct ExplicitStart {
  // As in Memory.
  int node = 0;
  int state = 0;
  ValueId value = kNoValue;
};

struct TimeFlow {
  // Indexed by ValueId.
  std::vector<TimeTag> tags;
  std::vector<Memory> memories;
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
TimeFlow FollowTime(const Graph& graph, const Probe& probe, std::span<const int> time_axes,
                    std::span<const StatePair> state, int output_count);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_TIME_FLOW_H_
