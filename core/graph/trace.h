// Planning, as those who reason about a graph see it.

#ifndef GRUVE_GRAPH_TRACE_H_
#define GRUVE_GRAPH_TRACE_H_

#include <optional>
#include <span>
#include <vector>

#include "gruve/graph/axis_use.h"
#include "gruve/graph/graph.h"
#include "gruve/graph/packed_weights.h"
#include "gruve/graph/value.h"
#include "gruve/tensor/status.h"

namespace gruve {

// What a plan knows of one of its inputs.
struct PlanInput {
  // Empty if the input is absent.
  std::optional<Shape> shape;
  // Its elements, if they are fixed: those that decide a shape, or the zeros of one left out.
  Tensor constant;
};

// What planning saw, for reasoning about a graph without running it.
struct Trace {
  // By ValueId.
  std::vector<Value> values;
  // By index of node.
  std::vector<std::vector<AxisUse>> uses;
};

// Nothing is allocated for values that are not constant, so their sizes have no limit here.
absl::StatusOr<Trace> MakeTrace(const Graph& graph, std::span<const PlanInput> inputs,
                                PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_TRACE_H_
