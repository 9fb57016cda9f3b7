// Analyses a graph for sessions of calls, in which each step is one call of the graph with its
// state fed back. That needs no proof, since no step is split or joined.

#ifndef GRUVE_GRAPH_STREAM_CALL_ANALYSIS_H_
#define GRUVE_GRAPH_STREAM_CALL_ANALYSIS_H_

#include <vector>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// The state is what `hints` names or, failing that, what the graph and the names of its ports show.
// `time_axes`, from AnalyzeFrameSessions or empty, only help to find a length at which the graph
// runs. Returns an error if the state is in doubt, or cannot be fed back.
absl::StatusOr<StreamAnalysis> AnalyzeCallSessions(const Graph& graph, int output_count,
                                                   const ModelHints& hints,
                                                   const std::vector<int>& time_axes,
                                                   PackedWeights& weights);

// Returns the pairs that AnalyzeCallSessions would try.
absl::StatusOr<std::vector<StatePair>> SuggestCallState(const Graph& graph, int output_count,
                                                        const ModelHints& hints);

// Returns whether a recurrent layer runs, or a loop may run, along a free axis of an input. The
// answers of calls could then differ from those of a whole run.
bool MayRunAlongFreeAxis(const Graph& graph, std::span<const StatePair> state,
                         PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_CALL_ANALYSIS_H_
