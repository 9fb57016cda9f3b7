// Finds explicit state: the inputs that are fed back from outputs.

#ifndef GRUVE_GRAPH_STREAM_STATE_PAIRS_H_
#define GRUVE_GRAPH_STREAM_STATE_PAIRS_H_

#include <string>
#include <vector>

#include "gruve/graph/stream/stream_analysis.h"

namespace gruve {

// Returns candidate pairs among the first `output_count` outputs, before shapes are known. They are
// those that `hints` names or, failing that, those suggested by recurrent nodes and by names.
absl::StatusOr<std::vector<StatePair>> SuggestStatePairs(const Graph& graph, int output_count,
                                                         const ModelHints& hints);

// Returns the end of a message that asks the user to list the state in model.json. Its example has
// all of `pairs`, since that list must be complete.
std::string AskForState(const Graph& graph, std::span<const StatePair> pairs);

struct StatePairs {
  std::vector<StatePair> pairs;
  // An error message, if some input could be paired in several ways. That input is left unpaired.
  std::string ambiguity;
};

// Keeps the suggestions whose input and output have the same type and shape.
StatePairs ConfirmStatePairs(const Graph& graph, const std::vector<StatePair>& suggestions,
                             const Trace& trace);

// Returns whether the pair's input and output have the same type and shape.
bool CanFeedBack(const Graph& graph, const StatePair& pair, const Trace& trace);

// Returns why feeding `state` back might not continue a sequence, or an empty string. State must
// only be moved, from its input to a node and from that node to its output. Whether each element
// returns to its own place does not depend on the data, so CheckChunksMatchWhole settles that.
std::string WhyStateMayNotContinue(const Graph& graph, std::span<const StatePair> state,
                                   const TimeFlow& flow);

// Looks for inputs that may be meant as state, though nothing proves it: the graph cannot tell a
// running mean from a side input. Returns a message that asks for "state" in model.json, or an
// empty string if there is no doubt. `analysis` must have its time axes.
std::string AskAboutUnpairedState(const Graph& graph, const StreamAnalysis& analysis,
                                  const ModelHints& hints, const Trace& trace);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STATE_PAIRS_H_
