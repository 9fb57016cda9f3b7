// Finds inputs that the model's author may mean to feed back, though nothing proves it. The graph
// cannot tell a running mean from a side input, so the user has to.

#ifndef GRUVE_GRAPH_STREAM_UNPAIRED_STATE_H_
#define GRUVE_GRAPH_STREAM_UNPAIRED_STATE_H_

#include <string>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// Returns a message that asks for "state" in model.json, or nothing if every input outside
// `timing.state` is surely data. `timing` must have its time axes.
std::string AskAboutUnpairedState(const Graph& graph, const StreamAnalysis& timing,
                                  const ModelHints& hints, const Trace& trace);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_UNPAIRED_STATE_H_
