// Proves that the outputs of a loop can be made from those of the cell's node that replaces it.

#ifndef GRUVE_GRAPH_LOOP_LOOP_OUTPUTS_H_
#define GRUVE_GRAPH_LOOP_LOOP_OUTPUTS_H_

#include <optional>
#include <string>
#include <vector>

#include "gruve/graph/loop/loop_body.h"

namespace gruve {

// How one output of a loop is made.
struct LoopOutput {
  // Its index among the outputs of the loop's node.
  int index = 0;
  // For a final state, its index in Recurrence::states. Otherwise the output has every frame's Y.
  std::optional<int> state;
  // The [batch,hidden] values are reshaped to `shape`, or else may gain a leading axis.
  std::optional<Shape> shape;
  bool gains_axis = false;
  // For Y: whether time is the second axis.
  bool batch_major = false;
};

struct LoopOutputs {
  std::vector<LoopOutput> outputs;
  // The attribute "masked_output" of the cell's node, or empty if no output depends on it.
  std::string masked_output;
};

// Returns how to make each output that is used, or nothing if one needs more than the cell gives.
// `states` has the indices of the carried values that are the cell's states.
std::optional<LoopOutputs> MatchLoopOutputs(const LoopBody& body, const std::vector<int>& states,
                                            const LoopBody::Sequence& sequence);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_LOOP_OUTPUTS_H_
