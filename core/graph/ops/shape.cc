#include <algorithm>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"
#include "gruve/tensor/make.h"

namespace gruve {
namespace {

absl::Status PlanShape(OpContext& context) {
  const Shape sizes = context.input(0).shape();
  const int64_t rank = std::ssize(sizes);
  const auto bound = [&](const char* name, int64_t fallback) {
    const int64_t axis = context.attributes().Int(name, fallback);
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = bound("start", 0);
  const int64_t end = std::max(start, bound("end", rank));
  GRUVE_ASSIGN_OR_RETURN(const Tensor shape,
                         CreateInts({end - start}, {sizes.begin() + start, sizes.begin() + end}));
  return context.SetOutput(0, Value::Constant(shape));
}

absl::Status PlanSize(OpContext& context) {
  GRUVE_ASSIGN_OR_RETURN(const Tensor size, CreateInts({}, {context.input(0).element_count()}));
  return context.SetOutput(0, Value::Constant(size));
}

}  // namespace

constexpr std::initializer_list<Operator> kShapeOperators = {
    {.name = "Shape", .plan = PlanShape, .attributes = "start:i end:i", .reads_shape_only = true},
    {.name = "Size", .plan = PlanSize, .reads_shape_only = true},
};

}  // namespace gruve
