// Finds explicit state: the inputs that are fed back from outputs.

#ifndef GRUVE_GRAPH_STREAM_STATE_PAIRS_H_
#define GRUVE_GRAPH_STREAM_STATE_PAIRS_H_

#include <string>
#include <vector>

#include "gruve/graph/hints.h"
#include "gruve/graph/stream/time_flow.h"

namespace gruve {

// Returns candidate pairs among the first `output_count` outputs, before shapes are known. They are
// those that `hints` names or, failing that, those suggested by recurrent nodes and by names.
absl::StatusOr<std::vector<StatePair>> SuggestStatePairs(const Graph& graph, int output_count,
                                                         const ModelHints& hints);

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

bool IsNamedLikeState(const std::string& name);

std::string AskForState(const Graph& graph, std::span<const StatePair> pairs);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STATE_PAIRS_H_
