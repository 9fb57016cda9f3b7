// MoveAxis, which is NumPy's moveaxis. ONNX has no such operator. The ONNX reader uses it in place
// of Transpose, whose permutation would need a rank that is not known until the graph is planned.

#include <algorithm>
#include <numeric>

#include "gruve/graph/op_context.h"
#include "gruve/graph/ops/table.h"

namespace gruve {
namespace {

absl::Status PlanMoveAxis(OpContext& context) {
  const Value& x = context.input(0);
  Shape order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  // Like a transpose, it leaves a vector as it is.
  if (x.rank() > 1) {
    GRUVE_ASSIGN_OR_RETURN(const int from,
                           ResolveAxis(context.attributes().Int("from", 0), x.rank()));
    GRUVE_ASSIGN_OR_RETURN(const int to, ResolveAxis(context.attributes().Int("to", 0), x.rank()));
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    context.DeclareAxis({.axis = static_cast<int>(order[axis]), .output_axis = axis});
  }
  return context.SetOutput(0, x.Transposed(order));
}

}  // namespace

constexpr std::initializer_list<Operator> kMoveAxisOperators = {
    {"MoveAxis", PlanMoveAxis, 1, 1, "from:i to:i", {}, /*moved_inputs=*/{0}}};

}  // namespace gruve
