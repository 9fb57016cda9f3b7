#ifndef GRUVE_GRAPH_RELEASE_WEIGHTS_H_
#define GRUVE_GRAPH_RELEASE_WEIGHTS_H_

#include "gruve/graph/graph.h"
#include "gruve/graph/packed_weights.h"

namespace gruve {

// Drops the elements of each large constant that all its readers have packed, since no plan reads
// them again. It keeps its shape, and reads as NaN. False if there was none.
bool ReleasePackedWeights(Graph& graph, PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_RELEASE_WEIGHTS_H_
