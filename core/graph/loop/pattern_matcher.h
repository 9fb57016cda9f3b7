// Helpers for recognising a recurrent cell in the body of a loop.

#ifndef GRUVE_GRAPH_LOOP_PATTERN_MATCHER_H_
#define GRUVE_GRAPH_LOOP_PATTERN_MATCHER_H_

#include <optional>
#include <string_view>
#include <vector>

#include "gruve/graph/graph.h"

namespace gruve {

// Answers questions about how the values of a graph are computed. The graph must outlive it, and
// keep its nodes. Every member accepts kNoValue, which matches nothing.
class PatternMatcher {
 public:
  // The most nodes that are looked through at a time, which keeps matching linear.
  static constexpr int kMaxDepth = 16;

  explicit PatternMatcher(const Graph& graph) : graph_(graph), producers_(graph.Producers()) {}

  const Graph& graph() const { return graph_; }

  // Returns `value`, looking through any Identity nodes.
  ValueId Source(ValueId value) const;
  // These return the node that computes `value`, or null. The second also requires its operator.
  const Node* Producer(ValueId value) const;
  const Node* Producer(ValueId value, std::string_view op) const;

  // Returns the element of `value`, if it is a constant with one element and at most `rank` axes.
  std::optional<double> Scalar(ValueId value, int rank = 1) const;
  // Returns a short list that is a constant input or an attribute, or `fallback` if it is neither.
  std::optional<Shape> IntList(const Node& node, std::string_view attribute, size_t input,
                               const std::optional<Shape>& fallback = {}) const;
  // If `value` is `op` of a number and another operand, in either order, returns both.
  std::optional<std::pair<ValueId, double>> MatchWithScalar(ValueId value,
                                                            std::string_view op) const;
  // If `value` is `op` of two operands, returns them in both orders. Otherwise it returns none.
  std::vector<std::pair<ValueId, ValueId>> OperandOrders(ValueId value, std::string_view op) const;
  // Returns what `factor` is multiplied by to give `value`, or kNoValue.
  ValueId Cofactor(ValueId value, ValueId factor) const;

 private:
  const Graph& graph_;
  const std::vector<int> producers_;
};

// How Keras skips a masked frame in a loop: `mask ? taken : held`.
struct MaskedUpdate {
  ValueId mask;
  ValueId taken;

  friend bool operator==(const MaskedUpdate&, const MaskedUpdate&) = default;
};

// Matches a Where node, or the products and the sum that tf2onnx writes for one.
std::optional<MaskedUpdate> MatchMaskedUpdate(const PatternMatcher& pattern, ValueId value,
                                              ValueId held);

// Returns whether `mask` is provably [time,batch,1], if it has three axes.
bool HasOneFlagPerFrame(const PatternMatcher& pattern, ValueId mask);

// Returns whether every element of `value` is provably `number`, which is 0 or 1.
bool IsFilledWith(const PatternMatcher& pattern, ValueId value, double number);

}  // namespace gruve

#endif  // GRUVE_GRAPH_LOOP_PATTERN_MATCHER_H_
