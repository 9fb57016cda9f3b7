#ifndef GRUVE_GRAPH_LOOP_GRU_STEP_H_
#define GRUVE_GRAPH_LOOP_GRU_STEP_H_

#include <optional>

#include "gruve/graph/loop/pattern.h"

namespace gruve {

// One step of a GRU, with weights and attributes as a GRU node takes them.
struct GruStep {
  ValueId frame = kNoValue;
  Tensor w;
  Tensor r;
  Tensor bias;
  Attributes attributes;
};

std::optional<GruStep> MatchGruStep(const Pattern& pattern, ValueId state, ValueId next);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_GRU_STEP_H_
