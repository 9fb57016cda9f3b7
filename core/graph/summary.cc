#include "gruve/graph/summary.h"

#include <map>
#include <utility>

#include "gruve/graph/operator.h"
#include "gruve/graph/subgraphs.h"
#include "gruve/tensor/status.h"

namespace gruve {
namespace {

// A quantised embedding stays in bytes, since only the rows that are looked up are dequantised.
bool HoldsParameters(const Tensor& constant) {
  const bool is_bytes = constant.type() == DataType::kInt8 || constant.type() == DataType::kUint8;
  return IsFloating(constant.type()) ? constant.rank() > 0 : is_bytes && constant.rank() > 1;
}

// A tensor that several graphs hold, such as both branches of an If, counts only in the first.
int64_t CountParameters(const Graph& graph) {
  int64_t count = 0;
  std::map<std::pair<const void*, int64_t>, const Graph*> first_holders;
  for (const Graph* holder : GraphAndSubgraphs(graph)) {
    for (const Tensor& constant : holder->constants) {
      if (!HoldsParameters(constant)) continue;
      const int64_t size = constant.element_count();
      const auto first = first_holders.try_emplace({constant.data(), size}, holder).first;
      if (first->second == holder) count += size;
    }
  }
  return count;
}

}  // namespace

absl::StatusOr<ModelSummary> Summarize(const Graph& graph, PackedWeights& weights) {
  ModelSummary summary;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    ++summary.operator_counts[node.op];
    const Recurrence* recurrence = RecurrenceOf(node);
    if (recurrence == nullptr) continue;
    absl::StatusOr<LayerSummary> layer = recurrence->summarize(graph, node, weights);
    if (!layer.ok()) return Within(node.Describe(), layer.status());
    layer->name = RecurrentLayerName(graph, index);
    layer->cell = node.op;
    for (const RecurrentState& state : recurrence->states) {
      layer->states.push_back(absl::StrCat(layer->name, Piece(state.name_suffix)));
    }
    summary.recurrent_layers.push_back(*std::move(layer));
  }
  summary.parameter_count = CountParameters(graph);
  return summary;
}

}  // namespace gruve
