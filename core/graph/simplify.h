// Rewrites that hold for every input shape, so they are done once, when a model loads.

#ifndef GRUVE_GRAPH_SIMPLIFY_H_
#define GRUVE_GRAPH_SIMPLIFY_H_

#include "absl/status/status.h"
#include "gruve/graph/graph.h"

namespace gruve {

// Drops the nodes, node outputs and constants that no output of the graph needs.
void Prune(Graph& graph);

// Replaces each node that reads only constants with its results, in the branches of an If too.
absl::Status FoldConstants(Graph& graph);

// Returns whether each input's elements decide a shape, and so belong in a plan's cache key.
std::vector<bool> FindShapeInputs(const Graph& graph);

// Moves biases and activations into the nodes before them. Constants must have been folded.
void Fuse(Graph& graph);

}  // namespace gruve

#endif  // GRUVE_GRAPH_SIMPLIFY_H_
