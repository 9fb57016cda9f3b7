// Lowering writes an operator of an ONNX file as simpler ones that the graph has. Fused and
// quantised operators then need no kernels of their own, and stream as their parts do.

#ifndef GRUVE_IMPORT_ONNX_LOWERING_H_
#define GRUVE_IMPORT_ONNX_LOWERING_H_

#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/graph/graph.h"

namespace gruve {

// Adds the nodes of an ONNX file to one graph, which must outlive it. Not thread-safe.
class Lowering {
 public:
  // The values that stand for the outputs of a node.
  using Outputs = absl::StatusOr<std::vector<ValueId>>;

  struct Rule {
    // The operator's name, after its domain and a dot unless the domain is the standard one.
    const char* op = "";
    // It must call Main or MainNode once, so that no attribute goes unchecked.
    Outputs (*lower)(Lowering&) = nullptr;
    // The first `min_inputs` inputs are required.
    int min_inputs = 1;
    int max_inputs = 1;
  };

  explicit Lowering(Graph& graph) : graph_(graph) {}

  // Adds `node`, or the nodes that its rule makes. Only the number of its outputs is read. A rule
  // may return fewer values, or more.
  Outputs Add(Node node);

  // Only rules use the members below. They refer to the node that is being added.

  Graph& graph() { return graph_; }
  const Node& node() const { return node_; }
  ValueId input(size_t index) const { return node_.input(index); }

  // Returns an attribute, which Main then leaves out, or null if there is none of that type.
  template <typename T>
  const T* Take(const std::string& name) {
    const T* setting = node_.attributes.Get<T>(name);
    if (setting != nullptr) taken_.insert(name);
    return setting;
  }
  template <typename T>
  T Take(const std::string& name, T fallback) {
    const T* setting = Take<T>(name);
    return setting != nullptr ? *setting : fallback;
  }

  // Adds a node with the attributes that were not taken, for CheckGraph to check. The reference
  // lasts until the next node is added.
  Node& MainNode(std::string op, std::vector<ValueId> inputs, size_t output_count);
  ValueId Main(std::string op, std::vector<ValueId> inputs) {
    return MainNode(std::move(op), std::move(inputs), 1).outputs[0];
  }
  // These add further nodes, under the same name.
  Node& OpNode(std::string op, std::vector<ValueId> inputs, size_t output_count);
  ValueId Op(std::string op, std::vector<ValueId> inputs, Attributes attributes = {});
  ValueId MoveAxis(ValueId value, int64_t from, int64_t to);
  // Returns `value` itself if `term` is kNoValue.
  ValueId Plus(ValueId value, ValueId term);
  ValueId Scalar(float value);

  // Maps each value that is known to be quantised to its zero point, which shows its type. kNoValue
  // stands for an omitted zero point, and so for uint8.
  std::map<ValueId, ValueId> zero_points;
  // For each integer product, the floats that it was computed as.
  std::map<ValueId, ValueId> float_products;

 private:
  Graph& graph_;
  Node node_;
  std::set<std::string> taken_;
};

// ONNX Runtime's fused operators, in onnx_fused.cc.
extern const std::initializer_list<Lowering::Rule> kFusedOperatorRules;
// The operators of quantised models, in onnx_quantized.cc.
extern const std::initializer_list<Lowering::Rule> kQuantizedOperatorRules;

}  // namespace gruve

#endif  // GRUVE_IMPORT_ONNX_LOWERING_H_
