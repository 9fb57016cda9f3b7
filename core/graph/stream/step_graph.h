// Rewrites a graph so that all its state is explicit, and a step is an ordinary run of a plan.

#ifndef GRUVE_GRAPH_STREAM_STEP_GRAPH_H_
#define GRUVE_GRAPH_STREAM_STEP_GRAPH_H_

#include <vector>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// The graph has the original's inputs and outputs, and then one of each for every ImplicitState.
struct StepGraph {
  Graph graph;
  // The explicit state, and then the implicit.
  std::vector<StatePair> state;
  // The time axes of the first inputs and outputs. The rest have none.
  std::vector<int> input_axes;
  std::vector<int> output_axes;
  bool takes_one_frame = false;
};

// Keeps the first `kept_outputs` outputs.
StepGraph MakeStepGraph(const Graph& graph, const StreamAnalysis& analysis, int kept_outputs);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STEP_GRAPH_H_
