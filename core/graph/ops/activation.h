// Activations as ONNX names them, for their own operators and for those that they are fused into.

#ifndef GRUVE_GRAPH_OPS_ACTIVATION_H_
#define GRUVE_GRAPH_OPS_ACTIVATION_H_

#include <optional>
#include <string_view>

#include "gruve/graph/graph.h"
#include "gruve/graph/op_context.h"

namespace gruve {

struct NamedActivation {
  std::string_view name;
  Activation defaults;
  // It is 1 if the activation takes alpha, and 2 if it takes alpha and beta.
  int parameter_count = 0;
};

// Returns null for an unknown name. It ignores case, as ONNX Runtime does for recurrent layers.
const NamedActivation* FindActivation(std::string_view name);

// Returns what `node` computes, if it is an activation of floats.
std::optional<Activation> ActivationOf(const Node& node);

// Sets the node's output to `activation` of its first input, which is float32.
absl::Status PlanActivationOfInput(OpContext& context, const Activation& activation);

// Applies the activation fused into the node, if any, to `output`, a new value of that node.
absl::Status EmitFusedActivation(OpContext& context, const Value& output);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_ACTIVATION_H_
