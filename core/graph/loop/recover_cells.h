// Recognises a Loop or a Scan that computes a GRU, an LSTM or a simple RNN, so that it can run on
// the engines and stream.

#ifndef GRUVE_GRAPH_LOOP_RECOVER_CELLS_H_
#define GRUVE_GRAPH_LOOP_RECOVER_CELLS_H_

#include "gruve/graph/graph.h"

namespace gruve {

// Replaces each loop that provably steps a cell through a sequence with that cell's node. The graph
// must be checked and pruned, and its constants folded.
void RecoverCells(Graph& graph);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_RECOVER_CELLS_H_
