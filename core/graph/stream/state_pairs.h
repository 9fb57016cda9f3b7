// Finds explicit state: the inputs that are fed back from outputs.

#ifndef GRUVE_GRAPH_STREAM_STATE_PAIRS_H_
#define GRUVE_GRAPH_STREAM_STATE_PAIRS_H_

#include <string>
#include <vector>

#include "gruve/graph/hints.h"
#include "gruve/graph/stream/time_flow.h"

namespace gruve {

// Possible pairs among the first `output_count` outputs, before shapes are known: those that
// `hints` names, or else those that a GRU's first and last state suggest, and those that names do.
absl::StatusOr<std::vector<StatePair>> SuggestStatePairs(const Graph& graph, int output_count,
                                                         const ModelHints& hints);

struct StatePairs {
  std::vector<StatePair> pairs;
  // Set if an input could be paired in several ways. It is then left unpaired.
  std::string ambiguity;
};

// Keeps the suggestions of equal type and shape.
StatePairs ConfirmStatePairs(const Graph& graph, const std::vector<StatePair>& suggestions,
                             const Trace& trace);

// Whether the pair has one type and shape.
bool CanFeedBack(const Graph& graph, const StatePair& pair, const Trace& trace);

// Why the explicit state might not continue a sequence, or empty. It does if it is only moved: from
// its input to where a node starts, and from that node to its output. Whether each element comes
// back to its own place does not depend on the data, so one random run settles that.
std::string WhyStateMayNotContinue(const Graph& graph, std::span<const StatePair> state,
                                   const TimeFlow& flow);

// Whether a word of `name`, such as "prev" or "cache", suggests state.
bool IsNamedLikeState(const std::string& name);

// The end of a message that asks for the state to be settled in model.json. Its example lists all
// of `pairs`, since "state" must be complete.
std::string AskForState(const Graph& graph, std::span<const StatePair> pairs);

}  // namespace gruve

#endif  // GRUVE_GRAPH_STREAM_STATE_PAIRS_H_
