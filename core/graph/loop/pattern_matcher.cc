#include "gruve/graph/loop/pattern_matcher.h"

#include <algorithm>

#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// Matches Cast(mask) * taken.
std::optional<MaskedUpdate> MatchMaskedTerm(const PatternMatcher& pattern, ValueId value) {
  const Node* product = pattern.Producer(value, "Mul");
  for (int side = 0; product != nullptr && side < 2; ++side) {
    if (const Node* cast = pattern.Producer(product->inputs[side], "Cast")) {
      return MaskedUpdate{pattern.Source(cast->inputs[0]),
                          pattern.Source(product->inputs[1 - side])};
    }
  }
  return std::nullopt;
}

bool HoldsOnlyZeroBytes(const Tensor& tensor) {
  return tensor.dims().IsFullyPacked() &&
         tensor.bytes().find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace

ValueId PatternMatcher::Source(ValueId value) const {
  for (int depth = 0; depth < kMaxDepth && value != kNoValue && producers_[value] >= 0; ++depth) {
    const Node& node = graph_.nodes[producers_[value]];
    if (node.op != "Identity") break;
    value = node.inputs[0];
  }
  return value;
}

const Node* PatternMatcher::Producer(ValueId value) const {
  value = Source(value);
  return value == kNoValue || producers_[value] < 0 ? nullptr : &graph_.nodes[producers_[value]];
}

const Node* PatternMatcher::Producer(ValueId value, std::string_view op) const {
  const Node* node = Producer(value);
  return node != nullptr && node->op == op ? node : nullptr;
}

std::optional<double> PatternMatcher::Scalar(ValueId value, int rank) const {
  const Tensor* tensor = graph_.ConstantOf(Source(value));
  double number = 0;
  if (tensor == nullptr || tensor->element_count() != 1 || tensor->rank() > rank ||
      !Copy(tensor->View(Dims::Scalar()), Tensor::Borrow(DataType::kFloat64, D1, &number)).ok()) {
    return std::nullopt;
  }
  return number;
}

std::optional<Shape> PatternMatcher::IntList(const Node& node, std::string_view attribute,
                                             size_t input,
                                             const std::optional<Shape>& fallback) const {
  if (node.input(input) == kNoValue) {
    return node.attributes.Has(attribute) ? node.attributes.Ints(attribute) : fallback;
  }
  const Tensor* tensor = graph_.ConstantOf(Source(node.inputs[input]));
  if (tensor == nullptr || tensor->rank() != 1 || tensor->size(0) > Dims::kMaxRank ||
      IsFloating(tensor->type())) {
    return std::nullopt;
  }
  Shape list(tensor->size(0));
  const Tensor to = Tensor::Borrow(DataType::kInt64, Dims::Of(tensor->size(0)), list.data());
  return Copy(*tensor, to).ok() ? std::optional(list) : std::nullopt;
}

std::optional<std::pair<ValueId, double>> PatternMatcher::MatchWithScalar(
    ValueId value, std::string_view op) const {
  const Node* node = Producer(value, op);
  if (node == nullptr || node->inputs.size() != 2) return std::nullopt;
  for (const int side : {1, 0}) {
    if (const std::optional<double> number = Scalar(node->inputs[side])) {
      return std::pair(Source(node->inputs[1 - side]), *number);
    }
  }
  return std::nullopt;
}

std::optional<MaskedUpdate> MatchMaskedUpdate(const PatternMatcher& pattern, ValueId value,
                                              ValueId held) {
  const Node* where = pattern.Producer(value, "Where");
  if (where != nullptr && pattern.Source(where->inputs[2]) == held) {
    return MaskedUpdate{pattern.Source(where->inputs[0]), pattern.Source(where->inputs[1])};
  }
  const Node* sum = pattern.Producer(value, "Add");
  for (int side = 0; sum != nullptr && side < 2; ++side) {
    const auto update = MatchMaskedTerm(pattern, sum->inputs[side]);
    const auto rest = MatchMaskedTerm(pattern, sum->inputs[1 - side]);
    if (!update || !rest || rest->taken != held) continue;
    const Node* opposite = pattern.Producer(rest->mask, "Not");
    if (opposite != nullptr && pattern.Source(opposite->inputs[0]) == update->mask) return update;
  }
  return std::nullopt;
}

bool HasOneFlagPerFrame(const PatternMatcher& pattern, ValueId mask) {
  const Node* node = pattern.Producer(mask);
  if (node != nullptr && node->op == "ReverseSequence") node = pattern.Producer(node->inputs[0]);
  if (node != nullptr && node->op == "Transpose" &&
      node->attributes.Ints("perm") == Shape{1, 0, 2}) {
    node = pattern.Producer(node->inputs[0]);
  }
  if (node != nullptr && node->op == "Greater" && pattern.Scalar(node->inputs[1])) {
    node = pattern.Producer(node->inputs[0], "ReduceSum");
  }
  if (node == nullptr || (node->op != "Unsqueeze" && node->op != "ReduceSum")) return false;
  const std::optional<Shape> axes = pattern.IntList(*node, "axes", 1);
  return node->attributes.Int("keepdims", 1) != 0 && (axes == Shape{-1} || axes == Shape{2});
}

bool IsAllZeros(const PatternMatcher& pattern, ValueId value) {
  if (const Node* fill = pattern.Producer(value, "ConstantOfShape")) {
    const auto* given = fill->attributes.Get<Tensor>("value");
    return given == nullptr || HoldsOnlyZeroBytes(*given);
  }
  if (const Node* expand = pattern.Producer(value, "Expand")) value = expand->inputs[0];
  const Tensor* constant = pattern.graph().ConstantOf(pattern.Source(value));
  return constant != nullptr && HoldsOnlyZeroBytes(*constant);
}

}  // namespace gruve
