// Traces: the shapes and axis uses that planning finds, without a plan. The streaming analysis
// reasons about a graph by comparing its traces at different lengths.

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

// What the planner is told about one input.
struct PlanInput {
  // The shape is empty if the input is absent.
  std::optional<Shape> shape;
  // The elements, if they are fixed, as for an input that decides a shape or for omitted state.
  Tensor constant;
};

struct Trace {
  // Indexed by ValueId.
  std::vector<Value> values;
  // Indexed as Graph::nodes is.
  std::vector<std::vector<AxisUse>> uses;
};

// Nothing is allocated for values that are not constant, so their sizes have no limit here.
absl::StatusOr<Trace> MakeTrace(const Graph& graph, std::span<const PlanInput> inputs,
                                PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_TRACE_H_
