#ifndef GRUVE_GRAPH_OPS_ACTIVATION_H_
#define GRUVE_GRAPH_OPS_ACTIVATION_H_

#include <optional>
#include <string_view>

#include "gruve/graph/graph.h"
#include "gruve/graph/op_context.h"

namespace gruve {

// An activation as ONNX names it, with its default parameters.
struct NamedActivation {
  std::string_view name;
  Activation defaults;
  // 0; 1 for alpha; 2 for alpha and beta.
  int parameter_count = 0;
};

// Ignores case, as ONNX Runtime does in a GRU's list. Null if there is none of that name.
const NamedActivation* FindActivation(std::string_view name);

// What `node` computes, if it is an activation of floats.
std::optional<Activation> ActivationOf(const Node& node);

// Sets the node's output to `activation` of its first input, which is float32.
absl::Status PlanActivationOfInput(OpContext& context, const Activation& activation);

// Applies the activation fused into the node, if any, to `output`, a new value of that node.
absl::Status EmitFusedActivation(OpContext& context, const Value& output);

}  // namespace gruve

#endif  // GRUVE_GRAPH_OPS_ACTIVATION_H_
