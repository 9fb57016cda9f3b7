#include "gruve/graph/packed_weights.h"

#include "gruve/graph/operator.h"
#include "gruve/graph/subgraphs.h"
#include "gruve/tensor/status.h"

namespace gruve {

absl::Status CheckPackedWeightCount(const Graph& graph) {
  constexpr int64_t kMaxPackedWeights = int64_t{1} << 30;
  int64_t count = 0;
  for (const Graph* one : GraphAndSubgraphs(graph)) {
    for (const Node& node : one->nodes) {
      const Operator* op = FindOperator(node.op);
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (node.inputs[input] == kNoValue || !op->packed_inputs.Contains(input)) continue;
        const Tensor* constant = one->ConstantOf(node.inputs[input]);
        count += constant != nullptr ? constant->element_count() : 0;
      }
    }
  }
  if (count <= kMaxPackedWeights) return absl::OkStatus();
  return TooLarge("its layers have ", count,
                  " weights, counting a shared weight once for each layer, and the limit is ",
                  kMaxPackedWeights);
}

bool ReleasePackedWeights(Graph& graph, const PackedWeights& weights) {
  constexpr int64_t kMinBytes = 128 << 10;
  std::vector<int> unpacked_reads = graph.UseCounts();
  bool released = false;
  for (const Node& node : graph.nodes) {
    if (!weights.Has(node.id)) continue;
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId id = node.inputs[input];
      if (id == kNoValue || !FindOperator(node.op)->packed_inputs.Contains(input)) continue;
      Tensor& constant = graph.constants[id];
      if (--unpacked_reads[id] > 0 || constant.byte_count() < kMinBytes) continue;
      graph.released_weights[id] = {constant.type(), constant.dims()};
      constant = {};
      released = true;
    }
  }
  return released;
}

}  // namespace gruve
