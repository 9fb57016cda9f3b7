// Finds the graphs that nodes such as If and Loop hold.

#ifndef GRUVE_GRAPH_SUBGRAPHS_H_
#define GRUVE_GRAPH_SUBGRAPHS_H_

#include <memory>
#include <variant>
#include <vector>

#include "gruve/graph/graph.h"

namespace gruve {

// Returns `graph`, and then its subgraphs at every depth.
inline std::vector<const Graph*> GraphAndSubgraphs(const Graph& graph) {
  std::vector<const Graph*> graphs = {&graph};
  for (size_t next = 0; next != graphs.size();) {
    for (const Node& node : graphs[next++]->nodes) {
      for (const auto& [name, setting] : node.attributes.entries()) {
        const auto* subgraph = std::get_if<std::shared_ptr<const Graph>>(&setting);
        if (subgraph != nullptr && *subgraph != nullptr) graphs.push_back(subgraph->get());
      }
    }
  }
  return graphs;
}

}  // namespace gruve

#endif  // GRUVE_GRAPH_SUBGRAPHS_H_
