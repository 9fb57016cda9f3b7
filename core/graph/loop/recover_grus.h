// Recognises a Loop that computes a GRU, so that it can run on the engines and stream.

#ifndef GRUVE_GRAPH_LOOP_RECOVER_GRUS_H_
#define GRUVE_GRAPH_LOOP_RECOVER_GRUS_H_

#include "gruve/graph/graph.h"

namespace gruve {

// Replaces each Loop that is provably a GRU over a sequence, as tf2onnx writes one, with a GRU
// node. The graph must be checked and pruned, and its constants folded.
void RecoverGrus(Graph& graph);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_RECOVER_GRUS_H_
