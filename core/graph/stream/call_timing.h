// Sessions of calls: each step is one call of the graph, with its named state fed back. Nothing
// about time needs proving, since no step is ever cut or joined to another.

#ifndef GRUVE_GRAPH_STREAM_CALL_TIMING_H_
#define GRUVE_GRAPH_STREAM_CALL_TIMING_H_

#include <vector>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// Analyses a graph for sessions of calls, in which each step is one call of the graph with its
// state fed back. That needs no proof, since no step is split or joined. `hints` must name the
// state. `time_axes`, from AnalyzeFrameSessions or empty, only help to find a length at which the
// graph runs. Returns an error if the state cannot be fed back.
absl::StatusOr<StreamAnalysis> FindCallTiming(const Graph& graph, int output_count,
                                              const ModelHints& hints,
                                              const std::vector<int>& time_axes,
                                              PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_CALL_TIMING_H_
