#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "gruve/graph/ops/matmul.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

// A label for each axis. Those that an ellipsis stands for are digits, and '0' is the innermost.
struct Equation {
  std::vector<std::string> inputs;
  std::string output;
  std::map<char, int64_t> sizes;

  Shape SizesOf(const std::string& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes.at(label));
    return shape;
  }
};

bool HasLabel(const std::string& labels, char label) {
  return labels.find(label) != std::string::npos;
}

std::string EllipsisLabels(int64_t count) {
  std::string labels;
  while (count > 0) labels += static_cast<char>('0' + --count);
  return labels;
}

// Returns `term` with `dots` in place of its ellipsis.
absl::StatusOr<std::string> ExpandTerm(std::string term, const std::string& dots) {
  const size_t at = term.find("...");
  if (at != std::string::npos) term.erase(at, 3);
  if (!std::ranges::all_of(term, absl::ascii_isalpha)) {
    return Malformed("its equation has the term ", Quoted(term), ", expected letters");
  }
  return at == std::string::npos ? term : term.insert(at, dots);
}

absl::Status AddEinsumInput(Equation& equation, const std::string& term, const Value& value) {
  GRUVE_ASSIGN_OR_RETURN(const std::string labels,
                         ExpandTerm(term, EllipsisLabels(value.rank() + 3 - std::ssize(term))));
  const auto misfit = [&] {
    return Invalid("the term ", Quoted(term), " does not fit ", ShapeToString(value.shape()));
  };
  if (std::ssize(labels) != value.rank()) return misfit();
  for (int axis = 0; axis < value.rank(); ++axis) {
    int64_t& size = equation.sizes.emplace(labels[axis], 1).first->second;
    if (size == 1) size = value.size(axis);
    if (value.size(axis) != 1 && value.size(axis) != size) return misfit();
  }
  equation.inputs.push_back(labels);
  return absl::OkStatus();
}

absl::StatusOr<Equation> ReadEquation(const OpContext& context) {
  const std::string text =
      absl::StrReplaceAll(context.attributes().String("equation", ""), {{" ", ""}});
  const size_t arrow = text.find("->");
  const std::vector<std::string> terms =
      absl::StrSplit(text.substr(0, arrow), absl::MaxSplits(',', 2));
  if (std::ssize(terms) != context.input_count()) {
    return Malformed("its equation ", Quoted(text), " does not have a term for each input");
  }
  Equation equation;
  std::string all;
  for (int index = 0; index < context.input_count(); ++index) {
    GRUVE_RETURN_IF_ERROR(context.ExpectType(index, DataType::kFloat32));
    GRUVE_RETURN_IF_ERROR(AddEinsumInput(equation, terms[index], context.input(index)));
    all += equation.inputs.back();
  }
  if (equation.sizes.size() > Dims::kMaxRank) {
    return Unsupported("its equation has over ", Dims::kMaxRank, " different axes");
  }
  std::string dots;
  std::string once;
  for (const auto& [label, size] : equation.sizes) {
    if (absl::ascii_isdigit(label)) dots.insert(0, 1, label);
    if (absl::ascii_isalpha(label) && std::ranges::count(all, label) == 1) once += label;
  }
  GRUVE_ASSIGN_OR_RETURN(
      equation.output,
      ExpandTerm(arrow == std::string::npos ? "..." + once : text.substr(arrow + 2), dots));
  for (const char label : equation.output) {
    if (!HasLabel(all, label) || std::ranges::count(equation.output, label) > 1) {
      return Malformed("its equation ", Quoted(text), " has an unknown or repeated output axis");
    }
  }
  return equation;
}

// Reshapes `value`, whose axes are `labels`, to three axes that each merge a group of labels.
absl::StatusOr<Value> GroupAxes(OpContext& context, const Equation& equation, const Value& value,
                                const std::string& labels,
                                const std::array<std::string, 3>& groups) {
  Dims dims = Dims::Scalar();
  Shape merged;
  for (const std::string& group : groups) {
    const int first = dims.rank();
    for (const char label : group) {
      // A label that repeats takes the diagonal, and one that is missing broadcasts.
      int64_t stride = 0;
      for (int axis = 0; axis < value.rank(); ++axis) {
        if (labels[axis] == label && value.size(axis) > 1) stride += value.dims.stride(axis);
      }
      dims = dims.Inserted(dims.rank(), equation.sizes.at(label), stride);
    }
    GRUVE_RETURN_IF_ERROR(Dims::Packed(dims.Sizes()).status());
    merged.push_back(dims.CountBetween(first, dims.rank()));
  }
  return context.Reshaped(value.View(dims), merged);
}

void DeclareEinsumAxes(OpContext& context, const Equation& equation) {
  for (int input = 0; input < context.input_count(); ++input) {
    const std::string& labels = equation.inputs[input];
    for (int axis = 0; axis < std::ssize(labels); ++axis) {
      const size_t place = equation.output.find(labels[axis]);
      if (place == std::string::npos || std::ranges::count(labels, labels[axis]) > 1) continue;
      context.DeclareAxis({.input = input, .axis = axis, .output_axis = static_cast<int>(place)});
    }
  }
}

// Every equation is a stack of matrix products. A single operand is multiplied by 1.
absl::Status PlanEinsum(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(Equation equation, ReadEquation(context));
  DeclareEinsumAxes(context, equation);
  equation.inputs.resize(2);
  GRUVE_ASSIGN_OR_RETURN(const Tensor one, Ones({}));
  const Value second = context.input(1).is_present() ? context.input(1) : Value::Constant(one);

  std::string stack;
  std::string left;
  std::string right;
  std::string summed;
  for (const char label : equation.output) {
    std::string& shared = HasLabel(equation.inputs[0], label) ? stack : right;
    (HasLabel(equation.inputs[1], label) ? shared : left) += label;
  }
  for (const auto& [label, size] : equation.sizes) {
    if (!HasLabel(equation.output, label)) summed += label;
  }
  GRUVE_ASSIGN_OR_RETURN(const Value a, GroupAxes(context, equation, context.input(0),
                                                  equation.inputs[0], {stack, left, summed}));
  GRUVE_ASSIGN_OR_RETURN(const Value b, GroupAxes(context, equation, second, equation.inputs[1],
                                                  {stack, summed, right}));
  // A matrix that was broadcast, or that an ellipsis shapes, may differ from plan to plan.
  const bool is_dense =
      second.is_weight && stack.empty() && b.element_count() > 0 &&
      b.element_count() == second.element_count() &&
      std::ranges::all_of(equation.inputs[1], [&](char label) {
        return absl::ascii_isalpha(label) && std::ranges::count(equation.inputs[1], label) == 1;
      });
  GRUVE_ASSIGN_OR_RETURN(
      Value y, is_dense ? EmitDense(context, a, b.At(0), {}) : EmitProducts(context, a, b));
  const std::string labels = stack + left + right;
  GRUVE_ASSIGN_OR_RETURN(y, context.Reshaped(y, equation.SizesOf(labels)));
  Shape order;
  for (const char label : equation.output) {
    order.push_back(static_cast<int64_t>(labels.find(label)));
  }
  return context.SetOutput(0, y.Transposed(order));
}

}  // namespace

constexpr std::initializer_list<Operator> kEinsumOperators = {
    {"Einsum", PlanEinsum, 1, 2, "equation:s"}};

}  // namespace gruve
