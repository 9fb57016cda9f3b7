#include "gruve/graph/release_weights.h"

#include <limits>
#include <vector>

#include "gruve/graph/ops/gru_spec.h"

namespace gruve {
namespace {

// Whether a node packs depends on its constants alone, so one that has done so always will.
bool HasPacked(const Node& node, PackedWeights& weights) {
  const auto refuse = [] { return absl::StatusOr<char>(absl::NotFoundError("")); };
  return weights.GetOrPack<char>(node.id, refuse).ok();
}

std::vector<int> PackedOperands(const Node& node) {
  if (node.op == "GRU") return {kGruW, kGruR};
  if (node.op == "MatMul" || node.op == "Gemm" || node.op == "Conv" || node.op == "ConvTranspose")
    return {1};
  return {};
}

}  // namespace

bool ReleasePackedWeights(Graph& graph, PackedWeights& weights) {
  constexpr int64_t kLeastBytes = 128 << 10;
  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  std::vector<int> reads = graph.UseCounts();
  bool released = false;
  for (const Node& node : graph.nodes) {
    for (const int operand : PackedOperands(node)) {
      const ValueId id = node.inputs[operand];
      Tensor& constant = graph.constants[id];
      if (constant.byte_count() < kLeastBytes || !HasPacked(node, weights) || --reads[id] > 0)
        continue;
      const Dims repeated = Dims::Scalar().BroadcastTo(constant.shape()).value_or(Dims());
      constant = Tensor::Borrow(DataType::kFloat32, repeated, &kNan);
      released = true;
    }
  }
  return released;
}

}  // namespace gruve
