#include "gruve/graph/summary.h"

#include "gruve/graph/operator.h"
#include "gruve/tensor/status.h"

namespace gruve {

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
  for (const Tensor& constant : graph.constants) {
    if (IsFloating(constant.type()) && constant.rank() > 0) {
      summary.parameter_count += constant.element_count();
    }
  }
  return summary;
}

}  // namespace gruve
