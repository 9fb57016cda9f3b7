// How Keras skips masked frames in a loop.

#ifndef GRUVE_GRAPH_LOOP_MASKING_H_
#define GRUVE_GRAPH_LOOP_MASKING_H_

#include <optional>

#include "gruve/graph/loop/pattern.h"

namespace gruve {

// How Keras skips a masked frame in a loop: `mask ? taken : held`.
struct MaskedUpdate {
  ValueId mask;
  ValueId taken;

  friend bool operator==(const MaskedUpdate&, const MaskedUpdate&) = default;
};

// Matches a Where node, or the products and the sum that tf2onnx writes for one.
std::optional<MaskedUpdate> MatchMaskedUpdate(const Pattern& pattern, ValueId value, ValueId held);

// Returns whether `mask` is provably [time,batch,1], if it has three axes.
bool HasOneFlagPerFrame(const Pattern& pattern, ValueId mask);

bool IsAllZeros(const Pattern& pattern, ValueId value);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_MASKING_H_
