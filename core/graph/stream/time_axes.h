// Finds which axis of each input is time: the one that a recurrent node runs along.

#ifndef GRUVE_GRAPH_STREAM_TIME_AXES_H_
#define GRUVE_GRAPH_STREAM_TIME_AXES_H_

#include <span>
#include <vector>

#include "gruve/graph/hints.h"
#include "gruve/graph/stream/time_flow.h"

namespace gruve {

// Pairs of lengths at which to trace a graph, until one works. The first pair is divisible by
// common strides, and the last fits even a short table of positional embeddings.
inline constexpr std::pair<int64_t, int64_t> kTrialLengths[] = {{240, 480}, {12, 24}, {2, 3}};

// Returns the time axis of each input, or kNoTimeAxis. Every input must declare its rank.
std::vector<int> FindTimeAxes(const Graph& graph, std::span<const StatePair> state,
                              PackedWeights& weights);

// Returns the axis that `hints` gives `port`, which has `rank` axes, or kNoTimeAxis.
absl::StatusOr<int> HintedTimeAxis(const ModelHints& hints, const Port& port, int rank);

// Returns the obstacle of a model that has a loop which was not recovered as a recurrent layer.
std::string UnrecognisedLoopMessage(const Node& loop);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_TIME_AXES_H_
