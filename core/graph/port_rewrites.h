// Rewrites a graph's inputs and outputs before it is compiled.

#ifndef GRUVE_GRAPH_PORT_REWRITES_H_
#define GRUVE_GRAPH_PORT_REWRITES_H_

#include <string>

#include "absl/status/status.h"
#include "gruve/graph/graph.h"

namespace gruve {

// The caller will see the shape `outer`, and the graph's nodes the shape `inner`. The free axes of
// the two, which have size Axis::kFree, correspond in order. `port` must belong to `graph`.
absl::Status ReshapeInput(Graph& graph, Port& port, const Shape& outer, const Shape& inner);
absl::Status ReshapeOutput(Graph& graph, Port& port, const Shape& outer, const Shape& inner);

// Removes `port`, which is one of the graph's inputs, and puts `value` in its place.
void FixInput(Graph& graph, const Port& port, Tensor value);

// Adds an output that has the shape of `input`, and is filled with the scalar `value`. Returns its
// name, which is `name` unless another output has that.
std::string AddFilledOutput(Graph& graph, std::string name, ValueId input, const Tensor& value);

}  // namespace gruve

#endif  // GRUVE_GRAPH_PORT_REWRITES_H_
