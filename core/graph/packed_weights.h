// A model's weights in the forms that the kernels read.

#ifndef GRUVE_GRAPH_PACKED_WEIGHTS_H_
#define GRUVE_GRAPH_PACKED_WEIGHTS_H_

#include <map>
#include <memory>
#include <typeindex>

#include "absl/status/statusor.h"
#include "gruve/base/mutex.h"
#include "gruve/graph/graph.h"
#include "gruve/gru/engine.h"

namespace gruve {

// Holds the packed forms of each node's weights, which all the plans of the model share.
// Thread-safe.
class PackedWeights {
 public:
  explicit PackedWeights(const EngineOptions& options = {}) : options_(options) {}

  const EngineOptions& options() const { return options_; }

  // Returns the node's weights packed as a T. The first call for that type makes them with `pack`,
  // which returns a StatusOr<T>.
  template <typename T, typename Pack>
  absl::StatusOr<std::shared_ptr<const T>> GetOrPack(int node_id, const Pack& pack) {
    const MutexLock lock(mutex_);
    if (!by_node_.contains(node_id) || !by_node_[node_id].contains(typeid(T))) {
      absl::StatusOr<T> packed = pack();
      if (!packed.ok()) return packed.status();
      by_node_[node_id][typeid(T)] = std::make_shared<const T>(*std::move(packed));
    }
    return std::static_pointer_cast<const T>(by_node_[node_id][typeid(T)]);
  }

  bool Has(int node_id) const {
    const MutexLock lock(mutex_);
    return by_node_.contains(node_id);
  }

 private:
  const EngineOptions options_;
  mutable Mutex mutex_;
  std::map<int, std::map<std::type_index, std::shared_ptr<const void>>> by_node_
      ABSL_GUARDED_BY(mutex_);
};

// Fails if the packed weights would be too large. Each node packs its own copy, so a small file
// whose nodes share one weight can ask for any amount of memory.
absl::Status CheckPackedWeightCount(const Graph& graph);

// Frees each large constant that all its readers have packed, and lists it in
// Graph::released_weights. Returns whether there was any.
bool ReleasePackedWeights(Graph& graph, const PackedWeights& weights);

}  // namespace gruve

#endif  // GRUVE_GRAPH_PACKED_WEIGHTS_H_
