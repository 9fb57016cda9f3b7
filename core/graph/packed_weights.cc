#include "gruve/graph/packed_weights.h"

#include "gruve/graph/operator.h"

namespace gruve {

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
