#include "gruve/graph/ops/map.h"

#include "gruve/graph/layout.h"

namespace gruve {
namespace {

// Returns whether the operand's elements are adjacent along another axis than the result's, whose
// axes are in the order of its memory.
bool IsTransposed(const Dims& operand, const Dims& result) {
  constexpr int64_t kMinSize = 8;
  if (!operand.Conforms(result)) return false;
  int inner = result.rank() - 1;
  while (inner >= 0 && result.size(inner) == 1) --inner;
  if (inner < 0 || result.size(inner) < kMinSize || operand.stride(inner) <= 1) return false;
  for (int axis = 0; axis < inner; ++axis) {
    if (operand.stride(axis) == 1 && operand.size(axis) >= kMinSize) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<Value> AsType(OpContext& context, const Value& value, DataType type) {
  return value.type == type ? value : context.Packed(value, type);
}

absl::Status ExpectNumbers(const OpContext& context, int index) {
  const DataType type = context.input(index).type;
  if (type == DataType::kFloat32 || type == DataType::kInt64 || type == DataType::kInt32) {
    return absl::OkStatus();
  }
  return Unsupported("it does not take ", TypeName(type));
}

absl::StatusOr<Value> NewBroadcastOutput(OpContext& context, DataType type) {
  Shape shape;
  for (int index = 0; index < context.input_count(); ++index) {
    GRUVE_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, context.input(index).shape()));
  }
  for (int index = 0; index < context.input_count(); ++index) {
    context.KeepBroadcastAxes(index, static_cast<int>(shape.size()));
  }
  return context.NewOutput(0, type, shape);
}

absl::Status EmitArithmetic(OpContext& context, TensorArithmetic apply, const Value& a,
                            const Value& b, const Value& out, double work) {
  const Shape order = MemoryOrder(out.dims);
  const Value result = out.Transposed(order);
  std::array operands = {a, b};
  for (Value& operand : operands) {
    operand = OpContext::WithRank(operand, out.rank()).Transposed(order);
    // Transposing in tiles and then combining whole vectors is faster than a loop over elements.
    if (context.will_run() && operand.type == DataType::kFloat32 &&
        IsTransposed(operand.dims, result.dims)) {
      GRUVE_ASSIGN_OR_RETURN(operand, context.Packed(operand));
    }
  }
  return context.Emit(
      [apply, operands, result](const Rows& rows) {
        return apply(rows[operands[0]], rows[operands[1]], rows[result]);
      },
      work);
}

absl::Status PlanSpanFunction(OpContext& context, const Value& x, SpanFunction function) {
  GRUVE_ASSIGN_OR_RETURN(const Value y, context.NewTemporaryLikeInputs(x.type, x.shape()));
  context.KeepAxes(0, 0, x.rank());
  const bool laid_out_alike = x.Transposed(MemoryOrder(y.dims)).dims.IsFullyPacked();
  if (!laid_out_alike) GRUVE_RETURN_IF_ERROR(context.EmitCopy(x, y));
  GRUVE_RETURN_IF_ERROR(context.Emit([from = laid_out_alike ? x : y, y, count = y.element_count(),
                                      function = std::move(function)](const Rows& rows) {
    const bool adjacent = rows.RowBytes(from) == rows.RowBytes(y);
    const auto length = static_cast<size_t>(adjacent ? count * rows.count() : count);
    for (int64_t row = 0; row < (adjacent ? 1 : rows.count()); ++row) {
      function({rows.Data<const float>(from, row), length}, {rows.Data<float>(y, row), length});
    }
    return absl::OkStatus();
  }));
  return context.SetOutput(0, y);
}

std::optional<float> ScalarFloat(const Value& value, int rank) {
  if (!value.is_constant() || value.type != DataType::kFloat32 || value.element_count() != 1 ||
      value.rank() > rank) {
    return std::nullopt;
  }
  return *value.constant().data<float>();
}

}  // namespace gruve
