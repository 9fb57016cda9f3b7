#include "gruve/import/bare_weights.h"

#include "gruve/import/gru_stack.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::StatusOr<Graph> GraphOfWeights(std::span<const NamedTensor> tensors, ResetForm reset) {
  constexpr int kMaxListed = 20;
  std::optional<std::string> prefix;
  for (const NamedTensor& named : tensors) {
    if (!prefix) prefix = GruWeightPrefix(named.name);
  }
  if (!prefix) return Invalid("it has no GRU weights, such as \"weight_ih_l0\" or \"W_ir_l0\"");
  std::string others;
  int other_count = 0;
  for (const NamedTensor& named : tensors) {
    if (GruWeightPrefix(named.name) == prefix || ++other_count > kMaxListed) continue;
    absl::StrAppend(&others, others.empty() ? "" : ", ", Quoted(named.name));
  }
  if (other_count > 0) {
    return Unsupported("these tensors are not the GRU's, and would be left out: ", others,
                       other_count > kMaxListed ? ", ..." : "", "; export the whole model to ONNX");
  }
  GRUVE_ASSIGN_OR_RETURN(GruStack stack, ReadGruStack(tensors, *prefix));
  stack.reset = reset;

  Graph graph;
  const Axis batch = {.name = "batch"};
  const int64_t states = std::ssize(stack.layers) * stack.directions;
  const ValueId x = graph.AddInput(
      {.name = "x", .axes = std::vector<Axis>{{.name = "time"}, batch, {stack.input_size}}});
  const ValueId h0 =
      graph.AddInput({.name = "h0",
                      .axes = std::vector<Axis>{{states}, batch, {stack.hidden_size}},
                      .if_omitted = Port::IfOmitted::kZeros});
  const ValueId lengths = graph.AddInput({.name = "lengths",
                                          .type = DataType::kInt32,
                                          .axes = std::vector<Axis>{batch},
                                          .if_omitted = Port::IfOmitted::kAbsent});
  const auto [y, hn] = AddGruStack(graph, stack, x, h0, lengths);
  graph.outputs = {{.name = "y", .value = y}, {.name = "hn", .value = hn}};
  return graph;
}

}  // namespace gruve
