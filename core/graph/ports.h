// Checks and completes a graph's inputs and outputs.

#ifndef GRUVE_GRAPH_PORTS_H_
#define GRUVE_GRAPH_PORTS_H_

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// Whether there are outputs, names are unique, and types are ones that requests can carry.
absl::Status CheckPorts(const Graph& graph, int max_ports);

// Adds each GRU's final state, as [D,B,H], to the outputs.
void ExposeFinalStates(Graph& graph);

// Replaces the declared types and axes of the outputs, which files often get wrong, with what
// planning finds. They stay where the graph cannot be planned before a request comes.
void CorrectOutputs(Graph& graph, const StreamAnalysis& timing, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_PORTS_H_
