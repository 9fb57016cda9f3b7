// The proof that a graph streams: time is followed from the inputs through every node.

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

// What a node must remember from one step to the next: implicit state.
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
  // By ValueId.
  std::vector<TimeTag> tags;
  std::vector<Memory> memories;
  std::vector<ExplicitStart> explicit_starts;
  // Whether two inputs with frames are joined end to end.
  bool joins_sequences = false;
  // The first thing that keeps the graph from streaming, or empty.
  std::string obstacle;
  // Whether a GRU is certain to run along time; where there is explicit state, one that starts from
  // it.
  bool reaches_recurrence = false;
};

// Only the first `output_count` outputs need to stream.
TimeFlow FollowTime(const Graph& graph, const Probe& probe, std::span<const int> time_axes,
                    std::span<const StatePair> state, int output_count);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_TIME_FLOW_H_
