// Finds inputs that the model's author may mean to feed back, though nothing proves it. The graph
// cannot tell a running mean from a side input, so the user has to.

#ifndef GRUVE_GRAPH_STREAM_UNPAIRED_STATE_H_
#define GRUVE_GRAPH_STREAM_UNPAIRED_STATE_H_

#include <string>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// Looks for inputs that may be meant as state, though nothing proves it: the graph cannot tell a
// running mean from a side input. Returns a message that asks for "state" in model.json, or an
// empty string if there is no doubt. `analysis` must have its time axes.
std::string AskAboutUnpairedState(const Graph& graph, const StreamAnalysis& timing,
                                  const ModelHints& hints, const Trace& trace);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_UNPAIRED_STATE_H_
