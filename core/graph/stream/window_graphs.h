// Splits a model of a fixed window into the work on each frame and the work on each window.

#ifndef GRUVE_GRAPH_STREAM_WINDOW_GRAPHS_H_
#define GRUVE_GRAPH_STREAM_WINDOW_GRAPHS_H_

#include <vector>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// A feature is a value that `per_frame` computes from one frame, and that a session keeps for as
// long as it is in a window. Without work on single frames, the features are the inputs themselves.
struct WindowGraphs {
  // Has the model's inputs, and an output for each feature.
  Graph per_frame;
  // Has the model's inputs, of which those with frames are unused, and then one for each feature.
  Graph per_window;
  // The time axis of each feature.
  std::vector<int> feature_axes;
};

// Stored sessions hold the features, so the split of a given graph must never change.
WindowGraphs SplitAtWindow(const Graph& graph, const StreamAnalysis& analysis,
                           PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_WINDOW_GRAPHS_H_
