#include "gruve/graph/loop/linear_form.h"

#include <algorithm>
#include <limits>

namespace gruve {
namespace {

using OptionalForm = std::optional<LinearForm>;

OptionalForm ColumnsOf(LinearForm form, int64_t first, int64_t count) {
  if (!form.scaled.empty() || count < 1 || count > form.width - first) return std::nullopt;
  form.width = count;
  for (auto& product : form.products) product.matrix = product.matrix.Slice(1, first, count);
  for (Tensor& bias : form.biases) bias = bias.Slice(0, first, count);
  return form;
}

class LinearFormFinder {
 public:
  explicit LinearFormFinder(const PatternMatcher& pattern) : pattern_(pattern) {}

  std::map<ValueId, LinearForm> Find() && {
    for (const Node& node : pattern_.graph().nodes) {
      if (node.op == "MatMul" || node.op == "Gemm") Record(node.output(0), OfProduct(node));
      if (node.op == "Add") Record(node.output(0), OfSum(node));
      if (node.op == "Mul") Record(node.output(0), OfScaled(node));
      if (node.op == "Slice") Record(node.output(0), OfSlice(node));
      if (node.op == "Split") RecordSplit(node);
    }
    return std::move(forms_);
  }

 private:
  void Record(ValueId value, OptionalForm form) {
    constexpr size_t kMaxTerms = 8;
    if (value != kNoValue && form &&
        form->products.size() + form->biases.size() + form->scaled.size() <= kMaxTerms) {
      forms_.emplace(value, *std::move(form));
    }
  }

  OptionalForm FormOf(ValueId value) const {
    const auto found = forms_.find(pattern_.Source(value));
    return found == forms_.end() ? OptionalForm() : found->second;
  }

  const Tensor* FloatConstant(ValueId value) const {
    const Tensor* tensor = pattern_.graph().ConstantOf(pattern_.Source(value));
    return tensor != nullptr && tensor->type() == DataType::kFloat32 ? tensor : nullptr;
  }

  OptionalForm Plus(LinearForm form, ValueId other) const {
    if (const Tensor* bias = FloatConstant(other)) {
      const std::optional<Dims> row = bias->dims().BroadcastTo({1, form.width});
      if (!row) return std::nullopt;
      form.biases.push_back(bias->View(row->Next()));
      return form;
    }
    const OptionalForm more = FormOf(other);
    if (!more || more->width != form.width) return std::nullopt;
    std::ranges::copy(more->products, std::back_inserter(form.products));
    std::ranges::copy(more->biases, std::back_inserter(form.biases));
    std::ranges::copy(more->scaled, std::back_inserter(form.scaled));
    return form;
  }

  OptionalForm OfProduct(const Node& node) const {
    const Attributes& attributes = node.attributes;
    const Tensor* given = FloatConstant(node.inputs[1]);
    if (given == nullptr || given->rank() != 2 || given->element_count() == 0 ||
        attributes.Int("transA", 0) != 0 || attributes.Float("alpha", 1) != 1 ||
        attributes.Float("beta", 1) != 1) {
      return std::nullopt;
    }
    const Tensor matrix = attributes.Int("transB", 0) != 0 ? given->Transposed({1, 0}) : *given;
    const LinearForm form = {matrix.size(1), {{pattern_.Source(node.inputs[0]), matrix}}};
    return node.input(2) == kNoValue ? form : Plus(form, node.inputs[2]);
  }

  OptionalForm OfSum(const Node& node) const {
    for (const int side : {0, 1}) {
      if (const OptionalForm form = FormOf(node.inputs[side])) {
        return Plus(*form, node.inputs[1 - side]);
      }
    }
    return std::nullopt;
  }

  OptionalForm OfScaled(const Node& node) const {
    // If both operands have linear forms, their widths are equal, so take the first.
    for (const ValueId input : node.inputs) {
      if (const OptionalForm form = FormOf(input)) {
        return LinearForm{.width = form->width, .scaled = {node.output(0)}};
      }
    }
    return std::nullopt;
  }

  OptionalForm OfSlice(const Node& node) const {
    OptionalForm form = FormOf(node.inputs[0]);
    const std::optional<Shape> starts = pattern_.IntList(node, "starts", 1);
    const std::optional<Shape> ends = pattern_.IntList(node, "ends", 2);
    if (!starts || !ends || ends->size() != starts->size()) return std::nullopt;
    const Shape ones(starts->size(), 1);
    const std::optional<Shape> axes =
        pattern_.IntList(node, "axes", 3, starts->size() == 1 ? Shape{0} : Shape{0, 1});
    if (!axes || axes->size() != starts->size() ||
        pattern_.IntList(node, "steps", 4, ones) != ones) {
      return std::nullopt;
    }
    for (size_t index = 0; index < axes->size() && form; ++index) {
      const int64_t axis = (*axes)[index];
      const auto bound = [width = form->width](int64_t given) {
        return std::clamp<int64_t>(given < 0 ? given + width : given, 0, width);
      };
      const int64_t first = bound((*starts)[index]);
      if (axis == 1 || axis == -1) {
        form = ColumnsOf(*form, first, bound((*ends)[index]) - first);
      } else if (axis != 0 || (*starts)[index] != 0 ||
                 (*ends)[index] < std::numeric_limits<int32_t>::max()) {
        return std::nullopt;
      }
    }
    return form;
  }

  void RecordSplit(const Node& node) {
    const OptionalForm form = FormOf(node.inputs[0]);
    const int64_t axis = node.attributes.Int("axis", 0);
    const int64_t parts = std::ssize(node.outputs);
    if (!form || (axis != 1 && axis != -1) || parts == 0) return;
    const std::optional<Shape> sizes =
        pattern_.IntList(node, "split", 1, Shape(parts, (form->width + parts - 1) / parts));
    if (!sizes || std::ssize(*sizes) != parts) return;
    int64_t first = 0;
    for (int64_t part = 0; part < parts; ++part) {
      const int64_t count = (*sizes)[part];
      if (count < 0 || count > form->width - first) return;
      Record(node.outputs[part], ColumnsOf(*form, first, count));
      first += count;
    }
  }

  const PatternMatcher& pattern_;
  std::map<ValueId, LinearForm> forms_;
};

}  // namespace

std::map<ValueId, LinearForm> FindLinearForms(const PatternMatcher& pattern) {
  return LinearFormFinder(pattern).Find();
}

}  // namespace gruve
