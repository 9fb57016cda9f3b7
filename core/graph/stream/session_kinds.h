// Finds the kind of session for a model whose step graph could not be proved.

#ifndef GRUVE_GRAPH_STREAM_SESSION_KINDS_H_
#define GRUVE_GRAPH_STREAM_SESSION_KINDS_H_

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// `frames` is from AnalyzeFrameSessions. Returns an analysis for calls if the model has state that
// is fed back, for windows if its length is fixed or `hints` gives a window, and otherwise for a
// block graph. An error is the model's obstacle, and says what to do about it.
absl::StatusOr<StreamAnalysis> AnalyzeOtherSessions(const Graph& graph,
                                                    const StreamAnalysis& frames,
                                                    const ModelHints& hints,
                                                    PackedWeights& weights);

// Lets a graph that was exported at one length take any. It frees the time axes of the inputs, and
// rewrites the reshapes and the indices that have that length written in.
absl::Status FreeTimeAxes(Graph& graph, const StreamAnalysis& frames, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_SESSION_KINDS_H_
