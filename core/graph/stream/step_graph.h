#ifndef GRUVE_GRAPH_STREAM_STEP_GRAPH_H_
#define GRUVE_GRAPH_STREAM_STEP_GRAPH_H_

#include <vector>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// A graph with all its state made explicit, so that running a step needs nothing but a plan. Its
// inputs and outputs are the original's, and then one of each for every StreamAnalysis::memories.
struct StepGraph {
  Graph graph;
  // The explicit state, and then the implicit.
  std::vector<StatePair> state;
};

// Keeps the first `kept_outputs` outputs.
StepGraph MakeStepGraph(const Graph& graph, const StreamAnalysis& timing, int kept_outputs);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STEP_GRAPH_H_
