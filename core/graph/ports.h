// Checks and completes a graph's inputs and outputs.

#ifndef GRUVE_GRAPH_PORTS_H_
#define GRUVE_GRAPH_PORTS_H_

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// Returns whether requests and responses can carry the type.
bool IsPortType(DataType type);

// Checks that there are outputs, that names are unique, and that requests can carry the types.
absl::Status CheckPorts(const Graph& graph, int max_ports);

// Adds each final state of each recurrent layer to the outputs, as [directions,batch,size].
void ExposeFinalStates(Graph& graph);

// Replaces the declared types and axes of the outputs, which files often get wrong, with what
// planning finds. It changes nothing if the graph cannot be planned from its declared inputs.
void CorrectOutputs(Graph& graph, const StreamAnalysis& analysis, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_PORTS_H_
