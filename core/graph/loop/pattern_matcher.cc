#include "gruve/graph/loop/pattern_matcher.h"

#include <algorithm>

#include "gruve/tensor/copy.h"

namespace gruve {
namespace {

// Matches Cast(mask) * taken.
std::optional<MaskedUpdate> MatchMaskedTerm(const PatternMatcher& pattern, ValueId value) {
  for (const auto& [factor, taken] : pattern.OperandOrders(value, "Mul")) {
    if (const Node* cast = pattern.Producer(factor, "Cast")) {
      return MaskedUpdate{pattern.Source(cast->inputs[0]), taken};
    }
  }
  return std::nullopt;
}

// The limit on size bounds the work of a body that reads one constant many times.
bool HoldsOnly(const Tensor& tensor, double number) {
  constexpr int64_t kMaxElements = 1 << 20;
  double first = 0;
  if (tensor.element_count() == 0 || tensor.element_count() > kMaxElements ||
      !tensor.dims().IsFullyPacked() ||
      !Copy(tensor.View(Dims::Scalar()), Tensor::Borrow(DataType::kFloat64, D1, &first)).ok()) {
    return false;
  }
  // All the elements are equal if each equals the next.
  const std::string_view bytes = tensor.bytes();
  return first == number && bytes.starts_with(bytes.substr(ElementBytes(tensor.type())));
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
  for (const auto& [other, operand] : OperandOrders(value, op)) {
    if (const std::optional<double> number = Scalar(operand)) return std::pair(other, *number);
  }
  return std::nullopt;
}

std::vector<std::pair<ValueId, ValueId>> PatternMatcher::OperandOrders(ValueId value,
                                                                       std::string_view op) const {
  const Node* node = Producer(value, op);
  if (node == nullptr || node->inputs.size() != 2) return {};
  const ValueId first = Source(node->inputs[0]);
  const ValueId second = Source(node->inputs[1]);
  return {{first, second}, {second, first}};
}

ValueId PatternMatcher::Cofactor(ValueId value, ValueId factor) const {
  for (const auto& [own, other] : OperandOrders(value, "Mul")) {
    if (own == factor) return other;
  }
  return kNoValue;
}

std::optional<MaskedUpdate> MatchMaskedUpdate(const PatternMatcher& pattern, ValueId value,
                                              ValueId held) {
  const Node* where = pattern.Producer(value, "Where");
  if (where != nullptr && pattern.Source(where->inputs[2]) == held) {
    return MaskedUpdate{pattern.Source(where->inputs[0]), pattern.Source(where->inputs[1])};
  }
  for (const auto& [first, second] : pattern.OperandOrders(value, "Add")) {
    const auto update = MatchMaskedTerm(pattern, first);
    const auto rest = MatchMaskedTerm(pattern, second);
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

bool IsFilledWith(const PatternMatcher& pattern, ValueId value, double number) {
  constexpr std::string_view kKeepingZerosAndOnes[] = {"Cast", "Expand",    "Reshape",  "Squeeze",
                                                       "Tile", "Transpose", "Unsqueeze"};
  for (int depth = 0; depth < PatternMatcher::kMaxDepth; ++depth) {
    const Node* node = pattern.Producer(value);
    if (node == nullptr) break;
    if (node->op == "ConstantOfShape") {
      const auto* given = node->attributes.Get<Tensor>("value");
      return given == nullptr ? number == 0 : HoldsOnly(*given, number);
    }
    // Keras 2 makes its first state by summing zeros.
    if (std::ranges::count(kKeepingZerosAndOnes, node->op) == 0 &&
        (node->op != "ReduceSum" || number != 0)) {
      return false;
    }
    value = node->inputs[0];
  }
  const Tensor* constant = pattern.graph().ConstantOf(pattern.Source(value));
  return constant != nullptr && HoldsOnly(*constant, number);
}

}  // namespace gruve
